"""An object as the cell of its centre (Zhou et al., 2019). Lengths are in cells of the map."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...geometry.boxes import box_centers, box_sizes, clamp_to, has_area
from ...ops.bumps import Bumps
from ..ground_truth import GroundTruth
from ..losses import per_object
from .heatmaps import Radius

ALMOST_A_PEAK = 0.9999  # no positive, and no cost for firing there


class Centers(NamedTuple):
    boxes: Tensor  # (B, G, 4)
    bumps: Bumps
    is_trained: Tensor  # (B, G): whose values are regressed
    divisor: Tensor | int | None  # of the regression losses, if not the number of their objects

    @property
    def cells(self) -> Tensor:
        return self.bumps.cells

    def mean(self, errors: Tensor, counted: Tensor) -> Tensor:
        """Of (B, G, D) errors, over the scalars of the counted objects."""
        return per_object(errors, counted, self.divisor) / errors.shape[-1]


class CenterCoder:
    """Finds each object's cell and bump. The defaults are the authors'.

    Args:
        radius: The arguments of a `Radius`.
        edge_margin: Boxes are clipped this many cells short of the right and bottom edges.
        crowds: Trained as "objects", as "neutral" bumps without a peak, or left as "background".
        shared_cells: Whether "all" objects on one cell are regressed, or MMDetection's "last".
        slots: Divides regression losses as if each image had this many objects.
    """

    def __init__(
        self,
        stride: int = 4,
        radius: Mapping[str, Any] | None = None,
        edge_margin: int = 1,
        crowds: str = "objects",
        shared_cells: str = "all",
        slots: int | None = None,
    ) -> None:
        if crowds not in ("objects", "neutral", "background"):
            raise ValueError(
                f"expected crowds to be objects, neutral or background, got {crowds!r}"
            )
        if shared_cells not in ("all", "last"):
            raise ValueError(f"expected shared_cells to be all or last, got {shared_cells!r}")
        self.stride, self.radius, self.edge_margin = stride, Radius(**radius or {}), edge_margin
        self.crowds, self.shared_cells, self.slots = crowds, shared_cells, slots

    def encode(self, truth: GroundTruth, height: int, width: int) -> Centers:
        boxes = truth.clipped_boxes(self.edge_margin * self.stride) / self.stride
        is_trained = has_area(boxes)
        heights = is_trained.float()
        if self.crowds == "neutral":
            is_neutral = truth.attributes["is_ignored"]
            heights = torch.where(is_neutral, ALMOST_A_PEAK * heights, heights)
            is_trained = is_trained & ~is_neutral
        cells = clamp_to(box_centers(boxes), width - 1, height - 1).long()
        radii, largest = self.radius(box_sizes(boxes)), self.radius.largest(height, width)
        divisor: Tensor | int | None = self.slots and self.slots * len(boxes)
        if self.shared_cells == "last":
            replaces = (cells[:, :, None] == cells[:, None]).all(-1) & is_trained[:, None]
            repeats = replaces & (truth.labels[:, :, None] == truth.labels[:, None])
            divisor = (is_trained & ~repeats.triu(1).any(2)).sum().clamp(min=1)  # the peaks
            is_trained = is_trained & ~replaces.triu(1).any(2)
        return Centers(boxes, Bumps(cells, radii, heights, largest), is_trained, divisor)
