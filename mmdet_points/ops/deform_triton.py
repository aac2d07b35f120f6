"""Launches the Triton kernels of `deform_linear`, as operators that torch.compile can trace."""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from . import backend, deform_kernels


def deform_linear(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None
) -> Tensor:
    return _forward(table, maps.int(), positions, weight, mask)


def forward_settings(table: Tensor, positions: Tensor, weight: Tensor) -> dict[str, Any]:
    """Sizes and tiles. Fixed, not tuned at run time, so that no first call is slow."""
    channels = table.shape[1]
    out_channels, taps, group_channels = weight.shape
    groups, offset_groups = channels // group_channels, positions.shape[2]
    run = math.gcd(group_channels, channels // offset_groups)
    single = table.dtype == torch.float32
    # Each block of output channels gathers the samples again, so it is as wide as registers allow.
    block_o = _tile(out_channels // groups, 128 if single else 256)
    return dict(
        CHANNELS=channels,
        OUT_CHANNELS=out_channels,
        TAPS=taps,
        GROUPS=groups,
        OFFSET_GROUPS=offset_groups,
        RUN=run,
        PRECISION="tf32" if single and backend.allows_tf32() else "ieee",
        BLOCK_M=64,
        BLOCK_O=block_o,
        BLOCK_C=_tile(run, 16 if single else 32),
        num_warps=8 if block_o > 64 else 4,
        num_stages=2,
    )


def backward_settings(table: Tensor, positions: Tensor) -> dict[str, Any]:
    channels = table.shape[1]
    _, taps, offset_groups, _ = positions.shape
    block_c = _tile(channels // offset_groups, 256)
    return dict(
        CHANNELS=channels,
        TAPS=taps,
        OFFSET_GROUPS=offset_groups,
        BLOCK_S=1024 // block_c,  # eight channels a thread: one 16-byte load in half precision
        BLOCK_C=block_c,
        num_warps=4,
        num_stages=1,
    )


def _tile(size: int, limit: int) -> int:
    return min(max(triton.next_power_of_2(size), 16), limit)  # tl.dot needs 16


def _contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _empty_result(table: Tensor, maps: Tensor, _: Tensor, weight: Tensor, __: Any) -> Tensor:
    return table.new_empty(maps.shape[0], weight.shape[0])


@torch.library.custom_op("mmdet_points::deform_linear", mutates_args=())
def _forward(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None
) -> Tensor:
    result = _empty_result(table, maps, positions, weight, mask)
    settings = forward_settings(table, positions, weight)
    grid = (
        triton.cdiv(len(result), settings["BLOCK_M"]),
        triton.cdiv(len(weight) // settings["GROUPS"], settings["BLOCK_O"]),
        settings["GROUPS"],
    )
    with torch.cuda.device_of(table):
        deform_kernels.forward[grid](
            *_contiguous(table, maps, positions, mask, weight), result, len(result), **settings
        )
    return result


@torch.library.custom_op("mmdet_points::deform_linear_backward", mutates_args=())
def _backward(
    grad: Tensor,
    table: Tensor,
    maps: Tensor,
    positions: Tensor,
    weight: Tensor,
    mask: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    groups = table.shape[1] // weight.shape[2]
    grad = grad.unflatten(1, (groups, -1))
    table_grad = table.new_zeros(table.shape, dtype=torch.float32)
    positions_grad = positions.new_empty(positions.shape)
    mask_grad = positions.new_empty(positions.shape[:3])
    settings = backward_settings(table, positions)
    samples = mask_grad.numel()
    with torch.cuda.device_of(table), torch.autocast(table.device.type, enabled=False):
        columns = torch.einsum("mgo,gokc->mkgc", grad, weight.unflatten(0, (groups, -1)))
        columns = columns.contiguous()
        deform_kernels.backward[(triton.cdiv(samples, settings["BLOCK_S"]),)](
            *_contiguous(table, maps, positions, mask),
            *(columns, table_grad, positions_grad, mask_grad, samples),
            **settings,
        )
        weight_grad = torch.einsum("mgo,mkgc->gokc", grad, columns).flatten(0, 1).contiguous()
    return table_grad.to(table.dtype), positions_grad, weight_grad, mask_grad


@_backward.register_fake
def _empty_gradients(
    grad: Tensor, table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Any
) -> tuple[Tensor, ...]:
    like = (table, positions, weight, positions[..., 0])
    return tuple(tensor.new_empty(tensor.shape) for tensor in like)


def _save_inputs(ctx: Any, inputs: tuple[Tensor | None, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    *inputs, mask = ctx.saved_tensors
    table_grad, positions_grad, weight_grad, mask_grad = _backward(grad, *inputs, mask)
    return table_grad, None, positions_grad, weight_grad, None if mask is None else mask_grad


_forward.register_fake(_empty_result)
_forward.register_autograd(_gradients, setup_context=_save_inputs)
