"""Corner pooling (Law and Deng, 2018) and center pooling (Duan et al., 2019), on (B, C, H, W)."""

from typing import Any

import torch
from torch import Tensor

from . import backend, verdicts
from .pooling_portable import running_max, running_max_backward

# The axis of a (B, C, H, W) map, and whether the maximum runs from its end.
_DIRECTIONS = {"top": (2, True), "bottom": (2, False), "left": (3, True), "right": (3, False)}


def corner_pool(input: Tensor, direction: str) -> Tensor:
    """Each cell takes the maximum of itself and all cells behind it: below it for "top", to its
    right for "left", and so on. Of tied cells, the nearest receives the gradient, as in mmcv."""
    if direction not in _DIRECTIONS:
        raise ValueError(f"expected a direction in {list(_DIRECTIONS)}, got {direction!r}")
    axis, reverse = _DIRECTIONS[direction]
    if backend.is_exporting():
        return _by_doubling(input, axis, reverse)
    return _RunningMax.apply(input.permute(0, 2, 3, 1), axis - 1, reverse).permute(0, 3, 1, 2)


class _RunningMax(torch.autograd.Function):
    """Keeps one byte a cell for the backward pass, where `cummax` keeps eight."""

    @staticmethod
    def forward(ctx: Any, cells: Tensor, axis: int, reverse: bool) -> Tensor:
        result, records = verdicts.call("corner_pool", running_max, cells, axis, reverse)
        ctx.save_for_backward(records)
        ctx.direction = axis, reverse
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        saved = *ctx.saved_tensors, *ctx.direction
        return verdicts.call("corner_pool", running_max_backward, grad, *saved), None, None


def _by_doubling(input: Tensor, axis: int, reverse: bool) -> Tensor:
    """ONNX has no running maximum. Each step doubles how far behind a cell has looked."""
    cells = torch.arange(input.shape[axis], device=input.device)
    for step in range((len(cells) - 1).bit_length()):
        behind = (cells + (2**step if reverse else -(2**step))).clamp(0, len(cells) - 1)
        input = input.maximum(input.index_select(axis, behind))
    return input


def center_pool(columns: Tensor, rows: Tensor | None = None) -> Tensor:
    """Each cell takes the maximum of its column in one map plus that of its row in another, by
    default the same. Of tied cells, the first receives the gradient."""
    rows = columns if rows is None else rows
    by_column = columns.permute(0, 2, 3, 1).max(1, keepdim=True).values
    by_row = rows.permute(0, 2, 3, 1).max(2, keepdim=True).values
    return (by_column + by_row).permute(0, 3, 1, 2)
