"""Launches the Triton kernel of soft-NMS, as the twin of `soft_nms_portable.pick_boxes`."""

import torch
from torch import Tensor

from . import soft_nms_kernels

SETTINGS = dict(BLOCK=4096, num_warps=16)  # one multiprocessor does it all, so fill it


@torch.library.custom_op("mmdet_points::pick_boxes", mutates_args=())
def pick_boxes(
    planes: Tensor,
    scores: Tensor,
    count: int,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: str,
) -> tuple[Tensor, Tensor]:
    kept_scores = scores.new_full((len(scores), count), -torch.inf)
    kept = torch.zeros_like(kept_scores, dtype=torch.long)
    waiting = scores.clone(memory_format=torch.contiguous_format)
    sizes = scores.numel(), scores.shape[1], count
    decay = iou_threshold, sigma, min_score, int(method == "linear"), int(method == "gaussian")
    with torch.cuda.device_of(scores):
        soft_nms_kernels.pick[(len(scores),)](
            planes.contiguous(), waiting, kept, kept_scores, *sizes, *decay, **SETTINGS
        )
    return kept, kept_scores


@pick_boxes.register_fake
def _empty_picks(planes: Tensor, scores: Tensor, count: int, *_: object) -> tuple[Tensor, Tensor]:
    shape = scores.shape[0], count
    return scores.new_empty(shape, dtype=torch.long), scores.new_empty(shape)
