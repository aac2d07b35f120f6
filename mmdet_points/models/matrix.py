"""The layers of a Matrix Net (Rashwan et al., 2019), and one atlas that holds them all.

Layer (row, column), counted from 0, has strides of 8 * 2^row down and 8 * 2^column across.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .features import Stride, stride_of

BASE_STRIDE = 8
Layer = tuple[int, int]


def matrix_layers(size: int, band: int) -> list[Layer]:
    """Those within `band` of the diagonal, column by column."""
    return [(r, c) for c in range(size) for r in range(size) if abs(r - c) <= band]


def layer_strides(layers: Sequence[Layer], finest: int = BASE_STRIDE) -> list[Stride]:
    return [stride_of(finest << column, finest << row) for row, column in layers]


def _halvings(side: int, count: int) -> list[int]:
    return [-(-side // 2**step) for step in range(count)]


class Atlas(NamedTuple):
    """The layers laid out as the matrix that they are, with a gutter of zeros after each.

    One convolution then serves them all, if the gutters are zeroed again after it.
    """

    regions: Tensor  # (L, 4): each layer's first cell, and the cell past its last, as (x, y)
    is_cell: Tensor  # (H, W)
    finest_shape: tuple[int, int]  # the first layer's

    @classmethod
    def pack(
        cls, maps: Sequence[Tensor], layers: Sequence[Layer], steps: Tensor
    ) -> tuple[Tensor, "Atlas"]:
        """`steps` is `layers` on the device, as (L, 2) columns and rows."""
        by_layer, size = dict(zip(layers, maps, strict=True)), layers[-1][0] + 1
        batch, channels, *largest = maps[0].shape
        heights, widths = (_halvings(side, size) for side in largest)

        def tile(row: int, column: int) -> Tensor:
            if (row, column) not in by_layer:
                return maps[0].new_zeros(batch, heights[row] + 1, widths[column] + 1, channels)
            return F.pad(by_layer[row, column].permute(0, 2, 3, 1), (0, 0, 0, 1, 0, 1))

        rows = [torch.cat([tile(row, column) for column in range(size)], 2) for row in range(size)]
        packed = torch.cat(rows, 1).permute(0, 3, 1, 2)

        # The same sizes again, from the device's own numbers: a CUDA graph cannot be sent any.
        factors = 2 ** torch.arange(size, device=steps.device)
        sides = torch.stack([(factors + side - 1) // factors for side in largest[::-1]], 1)
        ends = (sides + 1).cumsum(0) - 1
        regions = torch.cat([(ends - sides).gather(0, steps), ends.gather(0, steps)], 1)
        x, y = (torch.arange(side, device=steps.device) for side in packed.shape[:1:-1])
        x1, y1, x2, y2 = regions.T[..., None]
        is_cell = (((y >= y1) & (y < y2))[:, :, None] & ((x >= x1) & (x < x2))[:, None]).any(0)
        return packed, cls(regions, is_cell, (largest[0], largest[1]))

    def layer_of(self, maps: Tensor, layer: Layer) -> Tensor:
        """Its part of (..., H, W) maps, found without reading `regions` from the device."""
        spans = []
        for side, step in zip(self.finest_shape, layer, strict=True):
            *before, own = _halvings(side, step + 1)
            spans.append(slice(sum(before) + step, sum(before) + step + own))
        return maps[..., spans[0], spans[1]]

    def cells_by_layer(self) -> Tensor:
        """(L, P): indices into the flattened atlas. Smaller layers fill up with a gutter's."""
        index = torch.arange(
            self.finest_shape[0] * self.finest_shape[1], device=self.regions.device
        )
        x1, y1, x2, y2 = self.regions.T[..., None]
        x, y = x1 + index % (x2 - x1), y1 + index // (x2 - x1)
        return torch.where(y < y2, y * self.is_cell.shape[1] + x, self.is_cell.numel() - 1)
