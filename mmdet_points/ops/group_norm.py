"""Group normalization (Wu and He, 2018) for prediction in half precision."""

import torch
import torch.nn.functional as F
from torch import Tensor

from . import verdicts
from .group_norm_portable import normalize_groups


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """A drop-in for `F.group_norm` that keeps a map in half precision and channels-last.

    Under a GPU's autocast, PyTorch's own copies the map to float32 and to another layout, and the
    next convolution copies it back. Whatever is not an affine layer on a half-precision
    (B, C, H, W) map, or needs a gradient, is still left to PyTorch.
    """
    if (
        weight is None
        or bias is None
        or input.dtype not in (torch.float16, torch.bfloat16)
        or input.ndim != 4
        or input.numel() == 0
        or (torch.is_grad_enabled() and any(t.requires_grad for t in (input, weight, bias)))
    ):
        return F.group_norm(input, num_groups, weight, bias, eps)
    channels = input.shape[1]
    if channels % num_groups or weight.shape != (channels,) or bias.shape != (channels,):
        raise ValueError(
            f"expected {channels} channels to split into {num_groups} groups, with a weight and a "
            f"bias for each channel, got shapes {tuple(weight.shape)} and {tuple(bias.shape)}"
        )
    cells = input.permute(0, 2, 3, 1).flatten(1, 2)
    cells = verdicts.call("group_norm", normalize_groups, cells, num_groups, weight, bias, eps)
    return cells.unflatten(1, input.shape[2:]).permute(0, 3, 1, 2)
