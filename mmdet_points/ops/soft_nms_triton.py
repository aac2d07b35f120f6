"""Launches the Triton kernel of soft-NMS."""

import torch
from torch import Tensor

from . import soft_nms_kernels

SETTINGS = dict(BLOCK=4096, num_warps=16)  # one multiprocessor does it all, so fill it


def pick(
    planes: Tensor,
    scores: Tensor,
    kept: Tensor,
    kept_scores: Tensor,
    threshold: float,
    sigma: float,
    min_score: float,
    method: int,
) -> None:
    sizes = scores.numel(), scores.shape[1], kept.shape[1]
    decay = float(threshold), float(sigma), float(min_score), method
    with torch.cuda.device_of(scores):
        soft_nms_kernels.pick[(len(scores),)](
            planes.contiguous(), scores, kept, kept_scores, *sizes, *decay, **SETTINGS
        )
