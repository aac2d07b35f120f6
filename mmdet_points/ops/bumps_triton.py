"""Launches the Triton kernel of Gaussian targets, as the twin of `bumps_portable.draw_bumps`."""

import torch
from torch import Tensor

from . import bumps_kernels

SETTINGS = dict(BLOCK=256, num_warps=4)


@torch.library.custom_op("mmdet_points::draw_bumps", mutates_args=())
def draw_bumps(
    profiles: Tensor, squares: Tensor, reach: int, height: int, width: int, channels: int
) -> Tensor:
    """Each Gaussian costs only its own square, so `reach` does not matter."""
    batch, bumps, _ = squares.shape
    heat = profiles.new_zeros(batch, height, width, channels)
    tensors = heat, squares.contiguous(), profiles.contiguous()
    with torch.cuda.device_of(heat):
        bumps_kernels.draw[(batch * bumps,)](*tensors, bumps, height, width, channels, **SETTINGS)
    return heat


@draw_bumps.register_fake
def _empty_heatmaps(profiles: Tensor, squares: Tensor, reach: int, *sizes: int) -> Tensor:
    return profiles.new_empty(profiles.shape[0], *sizes)
