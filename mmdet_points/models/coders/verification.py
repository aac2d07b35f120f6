"""Corner point verification (Chen et al., 2020): targets for its maps, and their use on boxes."""

import torch
from torch import Tensor

from ...geometry.boxes import box_corners, box_sizes, has_area
from ..grid import Grid, top_by_level
from ..ground_truth import GroundTruth
from .heatmaps import exact_radius


def corner_targets(
    grid: Grid, boxes: Tensor, usable: Tensor, min_iou: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For the top-left and bottom-right corners of (B, G, 4) objects, on every level.

    Returns heatmaps (B, 2, P), which cells are their peaks (B, 2, P), and the offsets from those
    to their corners (B, 2, P, 2), in strides. A peak is the location nearest to a corner; of
    several objects, the last one's offset stands.
    """
    corners = box_corners(boxes).transpose(1, 2)  # (B, 2, G, 2)
    dx, dy = (grid.locations[:, axis] - corners[..., axis, None] for axis in (0, 1))
    squared = torch.where(usable[:, None, None], dx * dx + dy * dy, torch.inf)  # (B, 2, G, P)
    is_object = has_area(boxes)[:, None, :, None]
    width, height = box_sizes(boxes).unbind(-1)
    radius = exact_radius(width, height, min_iou)[:, None, :, None]
    bumps = torch.exp(-squared / (2 * ((2 * radius + 1) / 6).square()))
    heat = torch.where(is_object & (squared < radius.square()), bumps, 0).amax(2)

    peaks = top_by_level(-squared, grid.level_sizes, 1)  # (B, 2, G, levels)
    order = torch.arange(boxes.shape[1], dtype=torch.int32, device=boxes.device)[:, None]
    claims = torch.where(is_object, order, -1).expand_as(peaks)
    owner = torch.full_like(heat, -1, dtype=order.dtype)
    owner = owner.scatter_reduce(2, peaks.flatten(2), claims.flatten(2), "amax").long()
    owned = corners.gather(2, owner.clamp(min=0)[..., None].expand(-1, -1, -1, 2))
    is_peak = owner >= 0
    return torch.where(is_peak, 1, heat), is_peak, (owned - grid.locations) / grid.strides[:, None]


def foreground_weights(grid: Grid, truth: GroundTruth, classes: int) -> Tensor:
    """(B, P, C): 1 / area of the smallest box of each class that covers a cell, or 0.

    Boxes are filled on the finest level, and the other levels take their nearest cell from it.
    """
    sizes = grid.maps[: len(grid.cells), 1:]
    finest = torch.div(grid.cells * sizes[0], sizes, rounding_mode="floor")  # (P, 2)
    filled = (truth.boxes / grid.strides[0]).floor()[:, None]  # (B, 1, G, 4)
    covers = ((filled[..., :2] <= finest[:, None]) & (finest[:, None] <= filled[..., 2:])).all(-1)
    weights = torch.where(has_area(truth.boxes), 1 / box_sizes(truth.boxes).prod(-1), 0)
    empty = weights.new_zeros(*covers.shape[:2], classes)
    return empty.scatter_reduce(
        2, truth.labels[:, None].expand_as(covers), covers * weights[:, None], "amax"
    )


def verified_boxes(
    boxes: Tensor, rows: Tensor, grid: Grid, heat: Tensor, offsets: Tensor
) -> Tensor:
    """Moves each corner to the hottest of the four cells around it, plus that cell's offset.

    `heat` is (B * P, 2) and `offsets` (B * P, 2, 2). Boxes of the second and third level read the
    first level's maps, those above read the second's, and the first level's stay as they are.
    """
    cell = rows % len(grid.cells)
    level = (grid.strides[cell] / grid.strides[0]).log2().round()
    source = rows - cell + torch.where(level > 2, grid.level_sizes[0], 0)
    first_row, size = grid.maps[source, :1, None], grid.maps[source, None, None, 1:]
    stride = grid.at(grid.strides, source)[:, None, None, None]
    steps = torch.arange(4, device=rows.device)
    window = torch.stack([steps % 2, steps // 2], 1)
    cells = (box_corners(boxes)[:, :, None] / stride).floor().long().clamp(min=0) + window
    cells = cells.minimum(size - 1)  # (N, 2, 4, 2)
    read = first_row + cells[..., 1] * size[..., 0] + cells[..., 0]
    kind = steps[:2]
    best = read.gather(2, heat[read, kind[:, None]].argmax(2, keepdim=True))[..., 0]  # (N, 2)
    moved = grid.at(grid.locations, best) + offsets[best, kind] * stride[:, 0]
    return torch.where(level[:, None] > 0, moved.flatten(1), boxes)
