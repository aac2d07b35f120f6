"""`deform_linear` in plain PyTorch: a bilinear sample is a weighted bag of four table rows."""

import torch
import torch.nn.functional as F
from torch import Tensor


def deform_linear(
    table: Tensor, maps: Tensor, positions: Tensor, weight: Tensor, mask: Tensor | None
) -> Tensor:
    outputs, taps, offset_groups, _ = positions.shape
    out_channels, _, group_channels = weight.shape
    channels = table.shape[1]
    groups = channels // group_channels

    # The corners lead until the last moment: a CPU is slow on a last axis of length 2 or 4.
    first_row, width, height = maps.T[:, :, None, None]
    column, x_share = _neighbours(positions[..., 0], width)  # (2, M, K, G)
    row, y_share = _neighbours(positions[..., 1], height)
    if mask is not None:
        y_share = y_share * mask
    group = torch.arange(offset_groups, device=table.device)
    corners = ((first_row + row * width) * offset_groups + group)[:, None] + column * offset_groups
    shares = y_share[:, None] * x_share  # (2, 2, M, K, G)

    samples = F.embedding_bag(
        corners.flatten(0, 1).flatten(1).T,
        table.to(shares.dtype).reshape(-1, channels // offset_groups),
        per_sample_weights=shares.flatten(0, 1).flatten(1).T,
        mode="sum",
    )
    samples = samples.to(table.dtype).view(outputs, taps, groups, group_channels)
    weight = weight.reshape(groups, out_channels // groups, taps * group_channels)
    result = samples.permute(2, 0, 1, 3).flatten(2) @ weight.mT  # (groups, M, O / groups)
    return result.transpose(0, 1).flatten(1)


def _neighbours(position: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The cells on either side of a position along one axis, and the share that each gives."""
    position = position.contiguous()
    low = position.detach().floor()
    fraction = position - low
    cells = torch.stack([low, low + 1]).long()
    nearest = cells.clamp(min=0).minimum(size - 1)
    inside = (cells == nearest) & (position > -1)
    return nearest, torch.stack([1 - fraction, fraction]) * inside
