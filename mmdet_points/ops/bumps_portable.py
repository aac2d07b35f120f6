"""Gaussian targets in plain PyTorch: every Gaussian gets a window as large as the largest."""

import torch
from torch import Tensor


def draw_bumps(
    profiles: Tensor, squares: Tensor, reach: int, height: int, width: int, channels: int
) -> Tensor:
    """Gives (B, height, width, channels) heatmaps.

    Args:
        profiles: (B, N, 2): a Gaussian's sigma and its height.
        squares: (B, N, 7) int32: its x, y and channel, and the box of cells that it covers.
        reach: The largest radius.
    """
    cells, labels, covered = squares.long().split([2, 1, 4], 2)
    rows, values = windows(profiles, cells, covered, reach, height, width)
    heat = values.new_zeros(len(squares) * height * width * channels)
    heat.scatter_reduce_(0, (rows * channels + labels).flatten(), values.flatten(), "amax")
    return heat.view(len(squares), height, width, channels)


def windows(
    profiles: Tensor, cells: Tensor, covered: Tensor, reach: int, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """The cells around each Gaussian, as rows of the flattened batch, and its values there."""
    sigmas, heights = profiles.split(1, 2)
    steps = torch.arange(-reach, reach + 1, device=cells.device)
    curve = torch.exp(-0.5 * (steps / sigmas).square())
    lines, values = [], []
    for axis, side in enumerate((width, height)):
        line = cells[..., axis, None] + steps
        first, past = covered[..., axis::2].split(1, 2)
        values.append(curve * ((line >= first) & (line < past)))
        lines.append(line % side)  # spreads the zeros out, where clamping would pile them up
    images = torch.arange(len(cells), device=steps.device)[:, None, None]
    rows = ((images * height + lines[1]) * width)[..., None] + lines[0][..., None, :]
    bumps = (values[1][..., None] * values[0][..., None, :]).flatten(2)
    return rows.flatten(2), bumps.minimum(heights)
