"""Deformable RoI pooling (Dai et al., 2017), as mmcv defines it: RoIAlign with shifted bins."""

import torch
from torch import Tensor

from .deform_portable import summed_samples


def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """Gives (R, C, *output_size) for (R, 5) rois, each an image's index and a box.

    Args:
        offset: (R, 2, *output_size): each bin's shift in x and y, in `gamma` times the roi's size.
        sampling_ratio: Samples along a bin's side. 0 takes one for each cell that it spans.
    """
    _, channels, height, width = input.shape
    exact = torch.promote_types(input.dtype, torch.float32)
    table, rois = input.permute(0, 2, 3, 1).reshape(-1, channels).to(exact), rois.to(exact)
    starts, sizes = rois[:, 1:3] * spatial_scale - 0.5, (rois[:, 3:] - rois[:, 1:3]) * spatial_scale
    bins, limits = sizes / sizes.new_tensor(output_size[::-1]), sizes.new_tensor([width, height])
    corners = starts[:, None] + _grid(*output_size[::-1], sizes) * bins[:, None]  # (R, bins, 2)
    if offset is not None:
        corners = corners + gamma * sizes[:, None] * offset.flatten(2).mT
    counts = (
        torch.full_like(bins, sampling_ratio).long() if sampling_ratio > 0 else bins.ceil().long()
    )

    result = table.new_zeros(*corners.shape[:2], channels)
    for across, down in counts[(counts > 0).all(1)].unique(dim=0).tolist():
        chosen = ((counts[:, 0] == across) & (counts[:, 1] == down)).nonzero()[:, 0]
        steps = (_grid(across, down, sizes) + 0.5) / sizes.new_tensor([across, down])
        points = corners[chosen, :, None] + steps * bins[chosen, None, None]  # (R', bins, S, 2)
        shares = ((points >= -1) & (points <= limits)).all(-1) / (across * down)
        first_rows = (rois[chosen, 0].long() * height * width).repeat_interleave(corners.shape[1])
        maps = torch.stack(
            [first_rows, *(torch.full_like(first_rows, n) for n in (width, height))], 1
        )
        points = points.clamp(min=0).minimum(limits - 1).flatten(0, 1)
        result[chosen] = summed_samples(table, maps, points, shares.flatten(0, 1)).view(
            len(chosen), -1, channels
        )
    return result.mT.unflatten(2, output_size).to(input.dtype)


def _grid(across: int, down: int, like: Tensor) -> Tensor:
    """(down * across, 2): x and y, row by row."""
    axes = (torch.arange(count, device=like.device) for count in (down, across))
    return torch.cartesian_prod(*axes).flip(1).to(like.dtype)
