"""Launches the Triton kernels of `deform_linear`, as the twins of `deform_portable`.

Tiles are fixed, not tuned at run time, so that no first call is slow.
"""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from . import deform_kernels, deform_products


@torch.library.custom_op("mmdet_points::deform_linear", mutates_args=())
def deform_linear(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None
) -> Tensor:
    launch = _fused if fuses(table, weight, capability(table.device)) else _gathered
    with torch.cuda.device_of(table), torch.autocast(table.device.type, enabled=False):
        return launch(table, maps, positions, weight, mask)


@torch.library.custom_op("mmdet_points::deform_linear_backward", mutates_args=())
def deform_linear_backward(
    grad: Tensor,
    table: Tensor,
    maps: Tensor,
    positions: Tensor,
    weight: Tensor,
    mask: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    table_grad = table.new_zeros(table.shape, dtype=torch.float32)
    positions_grad = positions.new_empty(positions.shape)
    mask_grad = positions.new_empty(positions.shape[:3])
    grid, settings = _by_samples(table, positions, weight)
    has_vector_atomics = capability(table.device) >= (9, 0)
    with torch.cuda.device_of(table), torch.autocast(table.device.type, enabled=False):
        columns = deform_products.columns_gradient(grad, weight, settings["GROUPS"]).contiguous()
        deform_kernels.backward[grid](
            *_contiguous(table, maps, positions, mask),
            *(columns, table_grad, positions_grad, mask_grad, len(maps)),
            opaque_zero=None if has_vector_atomics else 0,
            **settings,
        )
        weight_grad = deform_products.weight_gradient(grad, columns, weight)
    del columns
    return table_grad.to(table.dtype), positions_grad, weight_grad, mask_grad


@deform_linear.register_fake
def _empty_result(table: Tensor, maps: Tensor, _: Tensor, weight: Tensor, __: Any) -> Tensor:
    return table.new_empty(maps.shape[0], weight.shape[0])


@deform_linear_backward.register_fake
def _empty_gradients(
    grad: Tensor, table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Any
) -> tuple[Tensor, ...]:
    like = (table, positions, weight, positions[..., 0])
    return tuple(tensor.new_empty(tensor.shape) for tensor in like)


def capability(device: torch.device) -> tuple[int, int]:
    """On a CPU, Triton's interpreter takes the paths of a card that runs every kernel in full."""
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else (8, 0)


def fuses(table: Tensor, weight: Tensor, capability: tuple[int, int]) -> bool:
    """Whether one kernel is to sample and multiply, which only pays on full tensor-core tiles.

    Triton uses no tensor cores in float32 or before compute capability 8. There cuBLAS multiplies.
    """
    return (
        capability >= (8, 0)
        and table.element_size() == 2
        and not deform_products.has_narrow_groups(table, weight)
    )


def _fused(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None
) -> Tensor:
    result, sizes = table.new_empty(len(maps), len(weight)), _sizes(table, positions, weight)
    groups, offset_groups = sizes["GROUPS"], sizes["OFFSET_GROUPS"]
    run = math.gcd(table.shape[1] // groups, table.shape[1] // offset_groups)
    # Each block of output channels gathers the samples again, so it is as wide as registers allow.
    block_m, block_o = 64, _tile(len(weight) // groups, 256)
    grid = triton.cdiv(len(maps), block_m), triton.cdiv(len(weight) // groups, block_o), groups
    deform_kernels.forward[grid](
        *_contiguous(table, maps, positions, mask, weight),
        result,
        len(maps),
        **sizes,
        OUT_CHANNELS=len(weight),
        RUN=run,
        BLOCK_M=block_m,
        BLOCK_O=block_o,
        BLOCK_C=_tile(run, 16 if run % 16 else 32),  # Narrow loads take more registers.
        num_warps=8 if block_o >= 64 else 4,
        num_stages=2,
    )
    return result


def _gathered(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None
) -> Tensor:
    grid, settings = _by_samples(table, positions, weight)
    columns = table.new_empty(settings["GROUPS"], len(maps), weight.shape[1] * weight.shape[2])
    tensors = _contiguous(table, maps, positions, mask)
    deform_kernels.gather[grid](*tensors, columns, len(maps), **settings)
    return deform_products.result_of(columns, weight)


def _sizes(table: Tensor, positions: Tensor, weight: Tensor) -> dict[str, int]:
    channels, (_, taps, offset_groups, _) = table.shape[1], positions.shape
    groups = channels // weight.shape[2]
    return dict(CHANNELS=channels, TAPS=taps, GROUPS=groups, OFFSET_GROUPS=offset_groups)


def _by_samples(
    table: Tensor, positions: Tensor, weight: Tensor
) -> tuple[tuple[int], dict[str, int]]:
    """The grid and settings of a kernel whose programs each take a few whole samples."""
    block_c = _tile(table.shape[1] // positions.shape[2], 256)
    block_s = 1024 // block_c  # eight channels a thread: one 16-byte load in half precision
    tiles = dict(BLOCK_S=block_s, BLOCK_C=block_c, num_warps=4, num_stages=1)
    grid = (triton.cdiv(math.prod(positions.shape[:3]), block_s),)
    return grid, _sizes(table, positions, weight) | tiles


def _tile(size: int, limit: int) -> int:
    return min(max(triton.next_power_of_2(size), 16), limit)  # tl.dot needs 16


def _contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]
