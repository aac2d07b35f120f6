"""The picks of soft-NMS in plain PyTorch: one pass over all boxes for each."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import backend

METHODS = ("naive", "linear", "gaussian")


def box_planes(boxes: Tensor, labels: Tensor | None, offset: int) -> Tensor:
    """(6, ..., N): x1, y1, x2, y2, area and label."""
    x1, y1, x2, y2 = boxes.detach().float().unbind(-1)
    x2, y2 = x2 + offset, y2 + offset
    labels = torch.zeros_like(x1) if labels is None else labels.float()
    return torch.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1), labels])


class Decay(NamedTuple):
    """How a pick lowers the scores of its neighbours. `soft_nms` explains the fields."""

    iou_threshold: float = 0.3
    sigma: float = 0.5
    min_score: float = 1e-3
    method: str = "linear"

    def checked(self) -> "Decay":
        if self.method not in METHODS:
            raise ValueError(f"expected a method in {METHODS}, got {self.method!r}")
        return self

    def factors(self, picked: Tensor, others: Tensor) -> Tensor:
        """What a pick multiplies the other scores by. Both are planes that broadcast."""
        sides = (picked[2:4].minimum(others[2:4]) - picked[:2].maximum(others[:2])).clamp_(min=0)
        overlap = sides[0] * sides[1] * (picked[5] == others[5])
        iou = overlap / (picked[4] + others[4] - overlap).clamp_(min=1e-20)
        if self.method == "gaussian":
            return torch.exp(iou.square_() / -self.sigma)
        lowered = 1 - iou if self.method == "linear" else 0.0
        return torch.where((iou >= self.iou_threshold) & (picked[5] == others[5]), lowered, 1.0)


def pick_boxes(
    planes: Tensor,
    scores: Tensor,
    count: int,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: str,
) -> tuple[Tensor, Tensor]:
    """The (B, `count`) indices and scores of the picks. Once no box is left, a score is -inf."""
    decay = Decay(iou_threshold, sigma, min_score, method)
    if backend.is_exporting():
        return _pick_in_a_graph(planes, scores, count, decay)
    waiting, scores = scores, scores.new_full((len(scores), count), -torch.inf)
    kept = torch.zeros_like(scores, dtype=torch.long)
    for turn in range(count):
        waiting, kept[:, turn, None], scores[:, turn, None] = _turn(planes, waiting, decay)
        may_ask = waiting.is_cpu or turn % 128 == 127  # asking stalls a GPU
        if may_ask and not scores[:, turn].isfinite().any():
            break
    return kept, scores


def _turn(planes: Tensor, waiting: Tensor, decay: Decay) -> tuple[Tensor, Tensor, Tensor]:
    """The scores that are still waiting after one more pick, and its (B, 1) index and score."""
    best, index = waiting.max(1, keepdim=True)
    waiting = waiting * decay.factors(planes.gather(2, index.expand(6, -1, -1)), planes)
    waiting = torch.where(waiting >= decay.min_score, waiting, -torch.inf)
    return waiting.scatter(1, index, -torch.inf), index, best


def _pick_in_a_graph(
    planes: Tensor, waiting: Tensor, count: int, decay: Decay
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
