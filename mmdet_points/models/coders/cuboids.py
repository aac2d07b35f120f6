"""Depth and orientation, as Objects as Points regresses them."""

import math

import torch
from torch import Tensor

from ...geometry.cameras import wrapped

_BIN_REACH = 2 * math.pi / 3  # from a bin's middle, so that the two overlap at both ends


def decode_depths(outputs: Tensor) -> Tensor:
    """In metres: about exp(-output)."""
    return 1 / (outputs.sigmoid() + 1e-6) - 1


def _bin_middles(like: Tensor) -> Tensor:
    return (torch.arange(2, device=like.device) - 0.5) * math.pi


def encode_alphas(alphas: Tensor) -> tuple[Tensor, Tensor]:
    """For each of two bins: whether the angle is in it (..., 2), and the sine and cosine of its
    distance from the bin's middle (..., 2, 2)."""
    residuals = wrapped(alphas[..., None] - _bin_middles(alphas))
    return residuals.abs() < _BIN_REACH, torch.stack([residuals.sin(), residuals.cos()], -1)


def decode_alphas(outputs: Tensor) -> Tensor:
    """From (..., 2, 4): for each bin, the logits of outside and inside, the sine and the cosine."""
    _, inside, sine, cosine = outputs.unbind(-1)
    first, second = (torch.atan2(sine, cosine) + _bin_middles(outputs)).unbind(-1)
    return wrapped(torch.where(inside[..., 0] > inside[..., 1], first, second))
