"""The one deformable operator: sample a table of rows at absolute positions, then multiply.

Shape letters: R table rows, C channels, M outputs, K taps, G offset groups, O output channels.
"""

from typing import Any

import torch
from torch import Tensor

from . import backend, deform_portable, verdicts
from .deform_products import has_narrow_groups


def deform_linear(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None = None
) -> Tensor:
    """Samples K positions for each output, bilinearly, and applies a linear layer to the samples.

    Any number of feature maps, of any sizes, may share the table, so that a whole batch of
    pyramids takes one call. Outside its map a sample is zero. At a whole-numbered position the
    gradient is the slope to the right, except at -1, where it is zero, as in mmcv.

    Args:
        table: (R, C), the cells of every map, each map in row-major order.
        maps: (M, 3) integers: first row, width and height of the map that each output reads.
        positions: (M, K, G, 2), as (x, y) in cells. Group g moves the g-th slice of the channels.
        weight: (O, K, C / groups).
        mask: (M, K, G), a factor for each sample.

    Returns:
        (M, O), in the table's dtype, or autocast's. Sampling is never below float32.
    """
    _check_shapes(table, maps, positions, weight, mask)
    table = table.to(backend.product_dtype(table))
    weight = weight.to(table.dtype)
    exact = torch.promote_types(table.dtype, torch.float32)
    positions = positions.to(exact)
    mask = None if mask is None else mask.to(exact)
    kernel = "grouped_deform_linear" if has_narrow_groups(table, weight) else "deform_linear"
    inputs = table, maps.int(), positions, weight, mask
    if backend.is_exporting() or (backend.may_read(table) and not verdicts.approves(kernel, table)):
        return deform_portable.deform_linear(*inputs)  # A CPU is shorter of time than of memory.
    return _Resampling.apply(kernel, *inputs)


class _Resampling(torch.autograd.Function):
    """Keeps only its inputs and samples again in backward, as the samples are K times as large."""

    @staticmethod
    def forward(
        ctx: Any,
        kernel: str,
        table: Tensor,
        maps: Tensor,
        positions: Tensor,
        weight: Tensor,
        mask: Tensor | None,
    ) -> Tensor:
        inputs = table, maps, positions, weight, mask
        ctx.save_for_backward(*inputs)
        ctx.kernel = kernel
        return verdicts.call(kernel, deform_portable.deform_linear, *inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, mask = ctx.saved_tensors
        table_grad, positions_grad, weight_grad, mask_grad = verdicts.call(
            ctx.kernel, deform_portable.deform_linear_backward, grad, *inputs, mask
        )
        gradients = table_grad, None, positions_grad, weight_grad
        return None, *gradients, None if mask is None else mask_grad


def _check_shapes(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None
) -> None:
    channels = table.shape[1]
    outputs, taps, offset_groups, _ = positions.shape
    out_channels, _, group_channels = weight.shape
    if channels % group_channels or out_channels % (channels // group_channels):
        raise ValueError(
            f"a weight from {group_channels} to {out_channels} channels does not split an input "
            f"of {channels} channels into groups"
        )
    if channels % offset_groups:
        raise ValueError(f"{channels} channels do not split into {offset_groups} offset groups")
    for name, tensor, expected in (
        ("maps", maps, (outputs, 3)),
        ("positions", positions, (outputs, weight.shape[1], offset_groups, 2)),
        ("mask", mask, (outputs, taps, offset_groups)),
    ):
        if tensor is not None and tensor.shape != expected:
            raise ValueError(f"expected {name} of shape {expected}, got {tuple(tensor.shape)}")
