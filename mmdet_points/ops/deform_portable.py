"""`deform_linear` in plain PyTorch: a bilinear sample is a weighted bag of four table rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from . import backend, deform_products

_VALUES_AT_ONCE = 2**25  # bounds a GPU's float32 samples to 128 MiB


def deform_linear(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None
) -> Tensor:
    """Autograd can differentiate this, but then keeps the samples."""
    rows, results = _rows(table, positions), []
    for piece in _pieces(table, positions):
        corners, shares = _Bilinear.at(maps, positions, mask, piece).bags()
        columns = _as_columns(_weighted_rows(rows, corners, shares), table, weight)
        results.append(deform_products.result_of(columns, weight))
    return _joined(results)


def deform_linear_backward(
    grad: Tensor,
    table: Tensor,
    maps: Tensor,
    positions: Tensor,
    weight: Tensor,
    mask: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the table, the positions, the weight and the mask, from the inputs alone."""
    rows, groups = _rows(table, positions), table.shape[1] // weight.shape[2]
    rows_grad, weight_grad = rows.new_zeros(rows.shape), rows.new_zeros(weight.shape)
    positions_grads, mask_grads = [], []
    for piece in _pieces(table, positions):
        bilinear = _Bilinear.at(maps, positions, mask, piece)
        corners, shares = bilinear.bags()
        columns = _as_columns(_bag_sums(rows, corners, shares), table, weight)
        weight_grad += deform_products.weight_gradient(grad[piece], columns, weight)
        columns = deform_products.columns_gradient(grad[piece], weight, groups)
        own_rows_grad, shares_grad = _bag_gradients(
            _as_samples(columns, rows, weight), rows, corners, shares
        )
        rows_grad += own_rows_grad
        positions_grad, mask_grad = bilinear.gradients(shares_grad)
        positions_grads.append(positions_grad)
        mask_grads.append(mask_grad)
    table_grad = rows_grad.view(table.shape).to(table.dtype)
    return table_grad, _joined(positions_grads), weight_grad.to(weight.dtype), _joined(mask_grads)


def summed_samples(table: Tensor, maps: Tensor, positions: Tensor, factors: Tensor) -> Tensor:
    """(M, C): the sum of the samples at (M, K, 2) positions, each times its (M, K) factor."""
    corners, shares = _Bilinear.at(maps, positions[:, :, None], factors[..., None]).bags()
    return _weighted_rows(table, corners.view(len(maps), -1), shares.view(len(maps), -1))


def _pieces(table: Tensor, positions: Tensor) -> Iterator[slice]:
    """Ranges of outputs. A graph takes them all at once, as a loop would fix their number."""
    if backend.may_read(table) or backend.is_compiling() or backend.is_exporting():
        return iter([slice(None)])
    outputs, taps = positions.shape[:2]
    step = max(_VALUES_AT_ONCE // (taps * table.shape[1]), 1)
    return (slice(start, start + step) for start in range(0, max(outputs, 1), step))


def _joined(pieces: list[Tensor]) -> Tensor:
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0]


def _rows(table: Tensor, positions: Tensor) -> Tensor:
    """(R * G, C / G), as exact as the positions: each offset group reads rows of its own."""
    return table.to(positions.dtype).reshape(-1, table.shape[1] // positions.shape[2])


def _as_columns(samples: Tensor, table: Tensor, weight: Tensor) -> Tensor:
    _, taps, width = weight.shape
    samples = samples.view(-1, taps, table.shape[1] // width, width).permute(2, 0, 1, 3)
    return samples.to(table.dtype, memory_format=torch.contiguous_format).flatten(2)


def _as_samples(columns: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
    samples = columns.unflatten(2, weight.shape[1:]).permute(1, 2, 0, 3)
    return samples.to(rows.dtype, memory_format=torch.contiguous_format).reshape(-1, rows.shape[1])


class _Neighbours(NamedTuple):
    """The cells on either side of each sample along one axis. All fields are (2, M, K, G)."""

    cells: Tensor
    shares: Tensor
    is_inside: Tensor

    @staticmethod
    def of(position: Tensor, size: Tensor) -> "_Neighbours":
        position = position.contiguous()
        low = position.detach().floor()
        fraction = position - low
        cells = torch.stack([low, low + 1]).int()
        nearest = cells.clamp(min=0).minimum(size - 1)
        is_inside = (cells == nearest) & (position > -1)
        return _Neighbours(nearest, torch.stack([1 - fraction, fraction]) * is_inside, is_inside)

    def position_gradient(self, shares_grad: Tensor) -> Tensor:
        low, high = shares_grad * self.is_inside
        return high - low


class _Bilinear(NamedTuple):
    """The corners lead until the last moment: a CPU is slow on a last axis of length 2 or 4."""

    corners: Tensor  # (2, 2, M, K, G)
    x: _Neighbours
    y: _Neighbours
    mask: Tensor | None

    @staticmethod
    def at(
        maps: Tensor, positions: Tensor, mask: Tensor | None, piece: slice = slice(None)
    ) -> "_Bilinear":
        groups = positions.shape[2]
        first_row, width, height = maps[piece].int().T.contiguous()[:, :, None, None]
        x = _Neighbours.of(positions[piece, ..., 0], width)
        y = _Neighbours.of(positions[piece, ..., 1], height)
        group = torch.arange(groups, dtype=torch.int32, device=maps.device)
        corners = ((first_row + y.cells * width) * groups + group)[:, None] + x.cells * groups
        return _Bilinear(corners, x, y, None if mask is None else mask[piece])

    def bags(self) -> tuple[Tensor, Tensor]:
        """Four rows for each sample, and their shares: both (M * K * G, 4)."""
        y_shares = self.y.shares if self.mask is None else self.y.shares * self.mask
        corners, shares = (
            values.flatten(0, 1).flatten(1).T.contiguous()
            for values in (self.corners, y_shares[:, None] * self.x.shares)
        )
        return corners, shares

    def gradients(self, shares_grad: Tensor) -> tuple[Tensor, Tensor]:
        """From the gradient of the bags' shares to those of the positions and the mask."""
        shares_grad = shares_grad.T.contiguous().view(self.corners.shape)
        x_grad = (shares_grad * self.y.shares[:, None]).sum(0)
        y_grad = (shares_grad * self.x.shares).sum(1)
        slopes = self.x.position_gradient(x_grad), self.y.position_gradient(y_grad)
        positions_grad = torch.stack(slopes, -1)
        if self.mask is not None:
            positions_grad = positions_grad * self.mask[..., None]
        return positions_grad, (y_grad * self.y.shares).sum(0)


def _weighted_rows(rows: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
    """Sums the rows at (S, N) corners, each times its share."""
    if backend.is_exporting():  # in ONNX, a bag becomes a loop over the samples
        terms = [
            F.embedding(c, rows) * s[:, None] for c, s in zip(corners.T, shares.T, strict=True)
        ]
        return sum(terms[1:], terms[0])
    sums = _BagSums.apply if torch.is_grad_enabled() else _bag_sums
    return sums(rows, corners, shares)


def _bag_sums(rows: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
    # Detached, or `embedding_bag` takes a slower path, to prepare for its backward pass.
    return F.embedding_bag(corners, rows.detach(), per_sample_weights=shares.detach(), mode="sum")


def _bag_gradients(
    grad: Tensor, rows: Tensor, corners: Tensor, shares: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the rows and the shares.

    A row's gradient is itself a weighted bag, of the samples that read it. Computed as one, it
    takes a CPU a third of the time of `embedding_bag`'s own backward pass, and a GPU no wait.
    """
    grad, bag, corners = grad.contiguous(), corners.shape[1], corners.flatten()
    count = partial(torch.arange, dtype=corners.dtype, device=grad.device)
    shares_grad = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        grad, rows.detach(), corners, count(0, len(corners), bag), count(len(corners)) // bag, 0
    )
    read_rows, order = corners.sort(stable=True)
    starts = torch.searchsorted(read_rows, count(len(rows)))
    weights = shares.detach().flatten().index_select(0, order)
    rows_grad = F.embedding_bag(order // bag, grad, starts, per_sample_weights=weights, mode="sum")
    return rows_grad, shares_grad.view_as(shares)


class _BagSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(rows, corners, shares)
        return _bag_sums(rows, corners, shares)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        rows_grad, shares_grad = _bag_gradients(grad, *ctx.saved_tensors)
        return rows_grad, None, shares_grad
