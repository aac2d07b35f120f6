"""Launches the Triton kernel of soft-NMS."""

import torch
from torch import Tensor

from . import soft_nms_kernels

SETTINGS = dict(BLOCK=4096, num_warps=16)  # one multiprocessor does it all, so fill it


def pick(
    planes: Tensor,
    scores: Tensor,
    count: int,
    threshold: float,
    sigma: float,
    min_score: float,
    method: int,
) -> tuple[Tensor, Tensor]:
    kept_scores = scores.new_full((len(scores), count), -torch.inf)
    kept = torch.zeros_like(kept_scores, dtype=torch.long)
    sizes = scores.numel(), scores.shape[1], count
    decay = float(threshold), float(sigma), float(min_score), method
    with torch.cuda.device_of(scores):
        soft_nms_kernels.pick[(len(scores),)](
            planes.contiguous(), scores, kept, kept_scores, *sizes, *decay, **SETTINGS
        )
    return kept, kept_scores
