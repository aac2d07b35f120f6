"""`deform_linear` in plain PyTorch: a bilinear sample is a weighted bag of four table rows."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import is_exporting


def deform_linear(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None
) -> Tensor:
    outputs, taps, offset_groups, _ = positions.shape
    out_channels, _, group_channels = weight.shape
    channels = table.shape[1]
    groups = channels // group_channels

    corners, shares = _bilinear(maps, positions, mask)
    rows = table.to(shares.dtype).reshape(-1, channels // offset_groups)
    samples = _weighted_rows(rows, corners, shares)
    samples = samples.to(table.dtype).view(outputs, taps, groups, group_channels)
    weight = weight.reshape(groups, out_channels // groups, taps * group_channels)
    result = samples.permute(2, 0, 1, 3).flatten(2) @ weight.mT  # (groups, M, O / groups)
    return result.transpose(0, 1).flatten(1)


def summed_samples(table: Tensor, maps: Tensor, positions: Tensor, factors: Tensor) -> Tensor:
    """(M, C): the sum of the samples at (M, K, 2) positions, each times its (M, K) factor."""
    corners, shares = _bilinear(maps, positions[:, :, None], factors[..., None])
    return _weighted_rows(table, corners.view(len(maps), -1), shares.view(len(maps), -1))


def _bilinear(maps: Tensor, positions: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Four rows for each sample, and their shares: both (M * K * G, 4)."""
    # The corners lead until the last moment: a CPU is slow on a last axis of length 2 or 4.
    groups = positions.shape[2]
    first_row, width, height = maps.int().T.contiguous()[:, :, None, None]
    column, x_share = _neighbours(positions[..., 0], width)  # (2, M, K, G)
    row, y_share = _neighbours(positions[..., 1], height)
    if mask is not None:
        y_share = y_share * mask
    group = torch.arange(groups, dtype=torch.int32, device=maps.device)
    corners = ((first_row + row * width) * groups + group)[:, None] + column * groups
    shares = y_share[:, None] * x_share  # (2, 2, M, K, G)
    corners, shares = (
        values.flatten(0, 1).flatten(1).T.contiguous() for values in (corners, shares)
    )
    return corners, shares


def _weighted_rows(rows: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
    if is_exporting():  # in ONNX, a bag becomes a loop over the samples
        terms = [
            F.embedding(c, rows) * s[:, None] for c, s in zip(corners.T, shares.T, strict=True)
        ]
        return sum(terms[1:], terms[0])
    return _WeightedRows.apply(rows, corners, shares)


def _neighbours(position: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The cells on either side of a position along one axis, and the share that each gives."""
    position = position.contiguous()
    low = position.detach().floor()
    fraction = position - low
    cells = torch.stack([low, low + 1]).int()
    nearest = cells.clamp(min=0).minimum(size - 1)
    inside = (cells == nearest) & (position > -1)
    return nearest, torch.stack([1 - fraction, fraction]) * inside


class _WeightedRows(torch.autograd.Function):
    """Sums the rows at (S, N) corners, each times its share.

    A row's gradient is itself a weighted bag, of the samples that read it. Computed as one, it
    takes a third of the time of `embedding_bag`'s own backward pass.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(rows, corners, shares)
        # Detached, or `embedding_bag` takes a slower path, to prepare for its backward pass.
        return F.embedding_bag(
            corners, rows.detach(), per_sample_weights=shares.detach(), mode="sum"
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        rows, corners, shares = (tensor.detach() for tensor in ctx.saved_tensors)
        grad, bag, corners = grad.contiguous(), corners.shape[1], corners.flatten()
        count = partial(torch.arange, dtype=corners.dtype, device=grad.device)
        shares_grad = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            grad, rows, corners, count(0, len(corners), bag), count(len(corners)) // bag, 0
        )
        read_rows, order = corners.sort(stable=True)
        starts = torch.searchsorted(read_rows, count(len(rows)))
        weights = shares.flatten().index_select(0, order)
        rows_grad = F.embedding_bag(
            order // bag, grad, starts, per_sample_weights=weights, mode="sum"
        )
        return rows_grad, None, shares_grad.view_as(shares)
