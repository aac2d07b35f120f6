"""Soft-NMS (Bodla et al., 2017), for all classes and images at once, on the device.

Scores only fall, so the first K picks are the K best: taking those costs K passes over the boxes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from . import backend

if backend.TRITON_OBSTACLE is None:
    from . import soft_nms_triton

METHODS = ("naive", "linear", "gaussian")


class _Decay(NamedTuple):
    iou_threshold: float = 0.3
    sigma: float = 0.5
    min_score: float = 1e-3
    method: str = "linear"
    offset: int = 0

    def planes(self, boxes: Tensor, labels: Tensor | None) -> Tensor:
        """(6, ..., N): x1, y1, x2, y2, area and label."""
        if self.method not in METHODS:
            raise ValueError(f"expected a method in {METHODS}, got {self.method!r}")
        x1, y1, x2, y2 = boxes.detach().float().unbind(-1)
        x2, y2 = x2 + self.offset, y2 + self.offset
        labels = torch.zeros_like(x1) if labels is None else labels.float()
        return torch.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1), labels])

    def factors(self, picked: Tensor, others: Tensor) -> Tensor:
        """What a pick multiplies the other scores by. Both are planes that broadcast."""
        sides = (picked[2:4].minimum(others[2:4]) - picked[:2].maximum(others[:2])).clamp_(min=0)
        overlap = sides[0] * sides[1] * (picked[5] == others[5])
        iou = overlap / (picked[4] + others[4] - overlap).clamp_(min=1e-20)
        if self.method == "gaussian":
            return torch.exp(iou.square_() / -self.sigma)
        lowered = 1 - iou if self.method == "linear" else 0.0
        return torch.where((iou >= self.iou_threshold) & (picked[5] == others[5]), lowered, 1.0)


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
    decay = _Decay(iou_threshold, sigma, min_score, method, offset)
    planes, waiting = decay.planes(boxes, labels), scores.detach().float().clone()
    if scores.ndim == 1:
        planes, waiting = planes[:, None], waiting[None]
    count = scores.shape[-1] if max_count is None else min(max_count, scores.shape[-1])
    kept = waiting.new_full((len(waiting), count), -1, dtype=torch.long)
    kept_scores = waiting.new_full(kept.shape, -torch.inf)
    if kept.numel() and backend.use_triton(planes):
        soft_nms_triton.pick(
            planes, waiting.contiguous(), kept, kept_scores, *decay[:3], METHODS.index(method)
        )
    elif kept.numel():
        _pick(planes, waiting, kept, kept_scores, decay)
    if scores.ndim == 1:
        return kept[kept >= 0], kept_scores[kept >= 0]
    return kept, kept_scores


def _pick(
    planes: Tensor, waiting: Tensor, kept: Tensor, kept_scores: Tensor, decay: _Decay
) -> None:
    for turn in range(kept.shape[1]):
        best, index = waiting.max(1, keepdim=True)
        if (
            waiting.is_cpu or turn % 128 == 127
        ) and best.max() == -torch.inf:  # asking stalls a GPU
            break
        kept[:, turn, None], kept_scores[:, turn, None] = index, best
        waiting *= decay.factors(planes.gather(2, index.expand(6, -1, -1)), planes)
        waiting = torch.where(waiting >= decay.min_score, waiting, -torch.inf)
        waiting.scatter_(1, index, -torch.inf)
    kept.masked_fill_(kept_scores == -torch.inf, -1)


def merge_boxes(
    boxes: Tensor,
    scores: Tensor,
    kept: Tensor,
    corner_scores: Tensor,
    exponent: float,
    labels: Tensor | None = None,
    **settings: float | str,
) -> Tensor:
    """The boxes that `soft_nms` kept with these `settings`, each merged with those it lowered.

    A corner becomes the mean of its own place, weighted by its score in (..., N, 2)
    `corner_scores`, and of those of the boxes that were still waiting, weighted by their scores
    times (1 - factor) ** `exponent`.
    """
    decay = _Decay(**settings)  # type: ignore[arg-type]
    planes, picks = decay.planes(boxes, labels), kept.clamp(min=0)
    picked = planes.gather(-1, picks.expand(6, *picks.shape))
    factors = decay.factors(picked[..., None], planes[..., None, :])  # (..., K, N)
    is_pick = picks[..., None] == torch.arange(boxes.shape[-2], device=boxes.device)
    left = scores[..., None, :] * factors.cumprod(-2)
    is_waiting = (left >= decay.min_score) & (is_pick.cumsum(-2) == 0)  # after each pick
    was_waiting = torch.cat([scores[..., None, :] > -torch.inf, is_waiting], -2)[..., :-1, :]
    shares = torch.where(is_pick, 1, (1 - factors) ** exponent * was_waiting).double()
    weights = corner_scores.repeat_interleave(2, -1).double()
    return (shares @ (weights * boxes) / (shares @ weights)).to(boxes.dtype)
