"""A 3x3 convolution with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray, 2016.

A CPU's own convolution already runs at the processor's peak, so only less arithmetic is faster.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_POINTS = (0, 0.625, -0.625, 1.5, -1.5)  # and infinity. Whole numbers round four times as badly
_CELLS_AT_ONCE = 16384  # bounds the memory of the transformed maps


def _evaluation(terms: int) -> Tensor:
    """(6, terms): from a polynomial's coefficients to its values at the points."""
    powers = torch.vander(torch.tensor(_POINTS).double(), terms, increasing=True)
    return torch.cat([powers, torch.eye(terms)[-1:]])


_INPUT, _KERNEL, _OUTPUT = (
    torch.kron(along.contiguous(), along.contiguous())  # both axes in one product
    for along in (_evaluation(6).inverse().T, _evaluation(3), _evaluation(4).T)
)


def winograd_conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`conv2d` for a 3x3 weight, with a padding of 1. The result is channels-last in memory."""
    cells = _Winograd.apply(input.permute(0, 2, 3, 1), weight.permute(0, 2, 3, 1))
    return (cells if bias is None else cells + bias).permute(0, 3, 1, 2)


class _Winograd(torch.autograd.Function):
    """On (B, H, W, C) cells and (O, 3, 3, C) weights. It saves no more than a convolution does."""

    @staticmethod
    def forward(ctx: Any, cells: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(cells, weight)
        return _convolved(cells, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (cells, weight), cells_grad, weight_grad = ctx.saved_tensors, None, None
        if ctx.needs_input_grad[0]:
            cells_grad = _convolved(grad, weight.flip(1, 2).transpose(0, 3))
        if ctx.needs_input_grad[1]:
            total = weight.new_zeros(36, len(weight), weight.shape[3])
            for own, slopes in zip(_parts(cells), _parts(grad), strict=True):
                slopes = _transformed(_OUTPUT.T, _tiles(slopes, margin=0)).permute(1, 2, 0)
                total.baddbmm_(slopes, _transformed(_INPUT, _tiles(own, margin=1)).transpose(0, 1))
            weight_grad = _transformed(_KERNEL.T, total.transpose(0, 1)).unflatten(1, (3, 3))
        return cells_grad, weight_grad


def _convolved(cells: Tensor, weight: Tensor) -> Tensor:
    height, width = cells.shape[1:3]
    kernels = _transformed(_KERNEL, weight.flatten(1, 2).contiguous()).permute(1, 2, 0)
    result = cells.new_empty(*cells.shape[:3], len(weight))
    for own, target in zip(_parts(cells), _parts(result), strict=True):
        products = _transformed(_INPUT, _tiles(own, margin=1)).transpose(0, 1) @ kernels
        tiles = _transformed(_OUTPUT, products.transpose(0, 1))
        tiles = tiles.view(len(own), -(-height // 4), -1, 4, 4, len(weight)).transpose(2, 3)
        target.copy_(tiles.flatten(3, 4).flatten(1, 2)[:, :height, :width])
    return result


def _parts(cells: Tensor) -> Iterator[Tensor]:
    return iter(cells.split(max(_CELLS_AT_ONCE // (cells.shape[1] * cells.shape[2]), 1)))


def _tiles(cells: Tensor, margin: int) -> Tensor:
    """(tiles, side * side, C): squares of 4x4 cells, each with this much of its surroundings."""
    side, (below, right) = 4 + 2 * margin, (-length % 4 + margin for length in cells.shape[1:3])
    squares = (
        F.pad(cells, (0, 0, margin, right, margin, below)).unfold(1, side, 4).unfold(2, side, 4)
    )
    return squares.movedim(3, 5).reshape(-1, side * side, cells.shape[3])


def _transformed(matrix: Tensor, tiles: Tensor) -> Tensor:
    return torch.bmm(matrix.to(tiles).expand(len(tiles), -1, -1), tiles)
