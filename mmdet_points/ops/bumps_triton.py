"""Launches the Triton kernel of Gaussian bumps, as an operator that torch.compile can trace."""

import torch
from torch import Tensor

from . import bumps_kernels

SETTINGS = dict(BLOCK=256, num_warps=4)


@torch.library.custom_op("mmdet_points::draw_bumps", mutates_args=())
def draw(squares: Tensor, profiles: Tensor, height: int, width: int, channels: int) -> Tensor:
    """(B, height, width, channels), in no more memory than that.

    Args:
        squares: (B, N, 7) int32: a bump's x, y and channel, and the box of cells that it covers.
        profiles: (B, N, 2): its sigma and its height.
    """
    batch, bumps, _ = squares.shape
    heat = profiles.new_zeros(batch, height, width, channels)
    tensors = heat, squares.contiguous(), profiles.contiguous()
    with torch.cuda.device_of(heat):
        bumps_kernels.draw[(batch * bumps,)](*tensors, bumps, height, width, channels, **SETTINGS)
    return heat


draw.register_fake(lambda _, profiles, *sizes: profiles.new_empty(profiles.shape[0], *sizes))
