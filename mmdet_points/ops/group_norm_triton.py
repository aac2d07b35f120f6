"""Launches the Triton kernels of group normalization, as the twin of `group_norm_portable`."""

import torch
import triton
from torch import Tensor

from . import group_norm_kernels

SLICES = 64  # with four blocks of channels, one image gives every multiprocessor a program
TILE = dict(BLOCK_P=32, BLOCK_C=64)  # a row of it is one 128-byte cache line


@torch.library.custom_op("mmdet_points::normalize_groups", mutates_args=())
def normalize_groups(
    cells: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    batch, count, channels = cells.shape
    cells, result = cells.contiguous(), cells.new_empty(cells.shape)
    moments = cells.new_empty(batch, SLICES, 2, channels, dtype=torch.float32)
    affine = moments.new_empty(batch, 2, channels)
    rows, columns = triton.cdiv(count, TILE["BLOCK_P"]), triton.cdiv(channels, TILE["BLOCK_C"])
    with torch.cuda.device_of(cells):
        group_norm_kernels.sum_slices[SLICES, columns, batch](
            cells, moments, count, channels, SLICES, **TILE
        )
        group_norm_kernels.fold_statistics[groups, batch](
            *(moments, weight.contiguous(), bias.contiguous(), affine, count, eps),
            *(channels, channels // groups, SLICES),
            BLOCK_C=8,
        )
        group_norm_kernels.scale_and_shift[rows, columns, batch](
            cells, affine, result, count, channels, **TILE
        )
    return result


normalize_groups.register_fake(lambda cells, *_: cells.new_empty(cells.shape))
