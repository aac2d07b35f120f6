"""Adaptive training sample selection (Zhang et al., 2020): LSNet's second-stage rule."""

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor

from ...geometry.boxes import box_centers, pairwise_iou
from ..grid import top_by_level
from .base import BACKGROUND, BatchedAssigner, Candidates
from .claims import cheapest_claims


@TASK_UTILS.register_module()
class BatchedATSSAssigner(BatchedAssigner):
    """Each object shortlists, on every level, the `topk` boxes with the nearest centres.

    Of these it takes those centred inside it whose IoU is at least the shortlist's mean plus its
    standard deviation. A box that several objects take goes to the one that it overlaps most.
    """

    def __init__(self, topk: int = 9) -> None:
        self.topk = topk

    def match(self, candidates: Candidates, objects: Tensor) -> Tensor:
        cells = self._shortlist(candidates, objects)  # (B, G, S)
        images = torch.arange(len(cells), device=cells.device)[:, None, None]
        boxes, listed = candidates.boxes[images, cells], candidates.usable[images, cells]
        iou = pairwise_iou(objects[:, :, None], boxes)[:, :, 0]

        count = listed.sum(2, keepdim=True)
        mean = (iou * listed).sum(2, keepdim=True) / count
        variance = ((iou - mean) * listed).square().sum(2, keepdim=True) / (count - 1)
        centers, low, high = box_centers(boxes), objects[:, :, None, :2], objects[:, :, None, 2:]
        is_inside = torch.minimum(centers - low, high - centers).amin(-1) > 0.01
        taken = listed & is_inside & (iou >= mean + variance.sqrt())

        claims = cheapest_claims(
            cells.flatten(1), -iou.flatten(1), taken.flatten(1), candidates.usable.shape[1]
        )
        return torch.where(claims >= 0, claims // cells.shape[2], BACKGROUND)

    def _shortlist(self, candidates: Candidates, objects: Tensor) -> Tensor:
        centers, aims = box_centers(candidates.boxes), box_centers(objects)
        dx, dy = (centers[:, None, :, axis] - aims[:, :, None, axis] for axis in (0, 1))
        nearness = torch.where(candidates.usable[:, None], -(dx * dx + dy * dy), -torch.inf)
        return top_by_level(nearness, candidates.level_sizes, self.topk)
