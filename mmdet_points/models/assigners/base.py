"""What the assigners share: a whole batch in one call, and mmdet's one-image interface on top."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.task_modules import AssignResult, BaseAssigner
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from ...geometry.boxes import box_centers, box_sizes
from ..ground_truth import of_matched

# A match is the index of an object, or one of these.
BACKGROUND = -1
IGNORED = -2


class Candidates(NamedTuple):
    locations: Tensor  # (P, 2)
    strides: Tensor  # (P,)
    boxes: Tensor  # (B, P, 4), the anchors or the boxes predicted so far
    usable: Tensor  # (B, P), False on the padding of a batch
    level_sizes: Sequence[int] = ()


class BatchedAssigner(BaseAssigner):
    def __call__(self, candidates: Candidates, objects: Tensor) -> Tensor:
        """Matches each candidate to one of the (B, G, 4) objects: (B, P).

        An object without area is never matched, and an unusable candidate is ignored.
        """
        return torch.where(candidates.usable, self.match(candidates, objects), IGNORED)

    @abstractmethod
    def match(self, candidates: Candidates, objects: Tensor) -> Tensor: ...

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        """For MMDetection's heads, whose priors are boxes or (x, y, stride). Crowds are unused."""
        priors = get_box_tensor(pred_instances.priors).float()
        if priors.shape[1] == 4:
            locations, strides, boxes = box_centers(priors), box_sizes(priors)[:, 0], priors
        else:
            locations, strides, boxes = priors[:, :2], priors[:, 2], priors[:, :2].repeat(1, 2)
        usable = torch.ones_like(strides, dtype=torch.bool)
        objects = torch.cat([get_box_tensor(gt_instances.bboxes), priors.new_zeros(1, 4)])
        labels = torch.cat([gt_instances.labels, gt_instances.labels.new_zeros(1)])
        candidates = Candidates(locations, strides, boxes[None], usable[None], [len(priors)])
        matches = self(candidates, objects[None])
        labels = torch.where(matches[0] >= 0, of_matched(labels[None], matches), -1)
        return AssignResult(len(gt_instances), matches[0] + 1, None, labels)
