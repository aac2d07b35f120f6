"""Soft-NMS (Bodla et al., 2017), for all classes and images at once, on the device.

Scores only fall, so the first K picks are the K best: taking those costs K passes over the boxes.
"""

from typing import Any

import torch
from torch import Tensor

from . import verdicts
from .soft_nms_portable import METHODS, Decay, box_planes, pick_boxes

__all__ = ["METHODS", "merge_boxes", "soft_nms"]


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
    labels: Tensor | None = None,
    max_count: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Takes the best box, lowers the scores of those of its label that it overlaps, and repeats.

    At or above `iou_threshold`, "naive" multiplies a score by 0 and "linear" by 1 - IoU;
    "gaussian" always multiplies by exp(-IoU^2 / sigma). A box that falls below `min_score` is
    dropped. With an `offset` of 1, a box's width is x2 - x1 + 1.

    Args:
        boxes: (N, 4), or (B, N, 4) with a score of -inf for padding.

    Returns:
        The indices of the kept boxes, best first, and their scores. For a batch these are
        (B, `max_count`), filled up with -1 and -inf.
    """
    decay = Decay(iou_threshold, sigma, min_score, method).checked()
    planes, waiting = box_planes(boxes, labels, offset), scores.detach().float()
    if scores.ndim == 1:
        planes, waiting = planes[:, None], waiting[None]
    count = scores.shape[-1] if max_count is None else min(max_count, scores.shape[-1])
    kept, kept_scores = verdicts.call("soft_nms", pick_boxes, planes, waiting, count, *decay)
    kept = kept.masked_fill(kept_scores == -torch.inf, -1)
    if scores.ndim == 1:
        return kept[kept >= 0], kept_scores[kept >= 0]
    return kept, kept_scores


def merge_boxes(
    boxes: Tensor,
    scores: Tensor,
    kept: Tensor,
    corner_scores: Tensor,
    exponent: float,
    labels: Tensor | None = None,
    offset: int = 0,
    **settings: Any,
) -> Tensor:
    """The boxes that `soft_nms` kept with these `settings`, each merged with those it lowered.

    A corner becomes the mean of its own place, weighted by its score in (..., N, 2)
    `corner_scores`, and of those of the boxes that were still waiting, weighted by their scores
    times (1 - factor) ** `exponent`.
    """
    decay = Decay(**settings).checked()
    planes, picks = box_planes(boxes, labels, offset), kept.clamp(min=0)
    picked = planes.gather(-1, picks.expand(6, *picks.shape))
    factors = decay.factors(picked[..., None], planes[..., None, :])  # (..., K, N)
    is_pick = picks[..., None] == torch.arange(boxes.shape[-2], device=boxes.device)
    left = scores[..., None, :] * factors.log().cumsum(-2).exp()  # ONNX has no cumprod
    is_waiting = (left >= decay.min_score) & (is_pick.long().cumsum(-2) == 0)  # after each pick
    was_waiting = torch.cat([scores[..., None, :] > -torch.inf, is_waiting], -2)[..., :-1, :]
    shares = torch.where(is_pick, 1, (1 - factors) ** exponent * was_waiting)
    merged = []
    for side, places in enumerate(boxes.unbind(-1)):
        weights, own = shares * corner_scores[..., None, :, side // 2], places.gather(-1, picks)
        # Shifts from the pick are small numbers, so float32 keeps their mean to a place's last bit.
        shifts = places[..., None, :] - own[..., None]
        merged.append(own + (weights * shifts).sum(-1) / weights.sum(-1).clamp(min=1e-30))
    return torch.stack(merged, -1).to(boxes.dtype)
