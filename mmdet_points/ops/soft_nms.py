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
    if backend.is_exporting():
        kept, kept_scores = _pick_in_a_graph(planes, waiting, count, decay)
    elif waiting.numel() and count and backend.use_triton(planes):
        settings = *decay[:3], METHODS.index(method)
        kept, kept_scores = soft_nms_triton.pick(planes, waiting.contiguous(), count, *settings)
    else:
        kept, kept_scores = _pick(planes, waiting, count, decay)
    kept = kept.masked_fill(kept_scores == -torch.inf, -1)
    if scores.ndim == 1:
        return kept[kept >= 0], kept_scores[kept >= 0]
    return kept, kept_scores


def _turn(planes: Tensor, waiting: Tensor, decay: _Decay) -> tuple[Tensor, Tensor, Tensor]:
    """The scores that are still waiting after one more pick, and its (B, 1) index and score."""
    best, index = waiting.max(1, keepdim=True)
    waiting = waiting * decay.factors(planes.gather(2, index.expand(6, -1, -1)), planes)
    waiting = torch.where(waiting >= decay.min_score, waiting, -torch.inf)
    return waiting.scatter(1, index, -torch.inf), index, best


def _pick(planes: Tensor, waiting: Tensor, count: int, decay: _Decay) -> tuple[Tensor, Tensor]:
    scores = waiting.new_full((len(waiting), count), -torch.inf)
    kept = torch.zeros_like(scores, dtype=torch.long)
    for turn in range(count):
        waiting, kept[:, turn, None], scores[:, turn, None] = _turn(planes, waiting, decay)
        may_ask = waiting.is_cpu or turn % 128 == 127  # asking stalls a GPU
        if may_ask and not scores[:, turn].isfinite().any():
            break
    return kept, scores


def _pick_in_a_graph(
    planes: Tensor, waiting: Tensor, count: int, decay: _Decay
) -> tuple[Tensor, Tensor]:
    """As one ONNX loop, where tracing `_pick` would unroll it."""
    turns = torch.arange(count, device=waiting.device)

    def body(turn: Tensor, waiting: Tensor, kept: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
        waiting, index, best = _turn(planes, waiting, decay)
        return (
            turn + 1,
            waiting,
            index.where(turns == turn, kept),
            best.where(turns == turn, scores),
        )

    scores = waiting.new_zeros(waiting.shape[0], count)
    start = turns.new_zeros(()), waiting, scores.long(), scores
    *_, kept, scores = torch.while_loop(lambda turn, *_: turn < count, body, start)
    return kept, scores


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
    left = scores[..., None, :] * factors.log().cumsum(-2).exp()  # ONNX has no cumprod
    is_waiting = (left >= decay.min_score) & (is_pick.long().cumsum(-2) == 0)  # after each pick
    was_waiting = torch.cat([scores[..., None, :] > -torch.inf, is_waiting], -2)[..., :-1, :]
    shares = torch.where(is_pick, 1, (1 - factors) ** exponent * was_waiting).double()
    weights = corner_scores[..., None].expand(*corner_scores.shape, 2).flatten(-2).double()
    return (shares @ (weights * boxes) / (shares @ weights).clamp(min=1e-30)).to(boxes.dtype)
