"""Matching by overlap: RepPoints' second-stage rule."""

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor

from ...geometry.boxes import pairwise_iou
from .base import BACKGROUND, IGNORED, BatchedAssigner, Candidates


@TASK_UTILS.register_module()
class BatchedIoUAssigner(BatchedAssigner):
    """A candidate is positive from `pos_iou_thr`, background below `neg_iou_thr`, else ignored.

    Args:
        match_low_quality: Each object also takes the candidates that overlap it best, later
            objects overriding earlier ones. The paper has no such rule, but training starts on it.
            Unlike in MMDetection's `MaxIoUAssigner`, an object that overlaps nothing takes nothing.
    """

    def __init__(
        self, pos_iou_thr: float = 0.5, neg_iou_thr: float = 0.4, match_low_quality: bool = True
    ) -> None:
        self.pos_iou_thr, self.neg_iou_thr = pos_iou_thr, neg_iou_thr
        self.match_low_quality = match_low_quality

    def match(self, candidates: Candidates, objects: Tensor) -> Tensor:
        iou = pairwise_iou(objects, candidates.boxes) * candidates.usable[:, None]  # (B, G, P)
        best_iou, best_object = iou.max(1)
        unmatched = torch.where(best_iou < self.neg_iou_thr, BACKGROUND, IGNORED)
        matches = torch.where(best_iou >= self.pos_iou_thr, best_object, unmatched)
        if not self.match_low_quality:
            return matches

        top_iou, top_cell = iou.max(2, keepdim=True)
        # The index too: a compiler may compute `iou` twice and round it differently each time.
        is_top = (iou == top_iou) | (torch.arange(iou.shape[2], device=iou.device) == top_cell)
        order = torch.arange(iou.shape[1], dtype=torch.int32, device=iou.device)[:, None]
        last = torch.where(is_top & (top_iou > 0), order, BACKGROUND).amax(1)
        return torch.where(last >= 0, last, matches)
