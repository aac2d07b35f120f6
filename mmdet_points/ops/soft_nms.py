"""Soft-NMS (Bodla et al., 2017)."""

import torch
from torch import Tensor

METHODS = ("naive", "linear", "gaussian")


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
) -> tuple[Tensor, Tensor]:
    """Takes the best box, lowers the scores of those that it overlaps, and repeats.

    At or above `iou_threshold`, "naive" multiplies a score by 0 and "linear" by 1 - IoU;
    "gaussian" always multiplies by exp(-IoU^2 / sigma). A box that falls below `min_score` is
    dropped. Returns the indices of the kept (x1, y1, x2, y2) boxes, best first, and their scores.
    """
    if method not in METHODS:
        raise ValueError(f"expected a method in {METHODS}, got {method!r}")
    boxes, scores = boxes.detach().float(), scores.detach().float().clone()
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    waiting = torch.arange(len(boxes), device=boxes.device)
    kept = []
    while len(waiting):
        best = waiting[scores[waiting].argmax()]
        kept.append(int(best))
        waiting = waiting[waiting != best]
        box, others = boxes[best], boxes[waiting]
        shared = (others[:, 2:].minimum(box[2:]) - others[:, :2].maximum(box[:2])).clamp(min=0)
        overlap = shared.prod(1)
        iou = (overlap / (areas[best] + areas[waiting] - overlap)).nan_to_num()
        if method == "gaussian":
            scores[waiting] *= torch.exp(-iou.square() / sigma)
        else:
            lowered = 1 - iou if method == "linear" else torch.zeros_like(iou)
            scores[waiting] *= torch.where(iou >= iou_threshold, lowered, 1.0)
        waiting = waiting[scores[waiting] >= min_score]
    indices = waiting.new_tensor(kept)
    return indices, scores[indices]
