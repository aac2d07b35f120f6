"""What `PointDetector` asks of a head, and the steps of decoding that dense heads share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.ops import batched_nms
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from ..ground_truth import GroundTruth


class PointHead(ABC):
    """Mixed into a network, whose `forward` gives the `outputs` below.

    A head is not wrapped around its network, so that its weights keep their published names.
    """

    test_cfg: ConfigDict

    @abstractmethod
    def losses(self, outputs: Any, truth: GroundTruth) -> dict[str, Tensor]:
        """Must not read a tensor's value on the host: it is compiled with the network."""

    @abstractmethod
    def proposals(self, outputs: Any) -> list[InstanceData]:
        """Each image's `bboxes`, `scores`, `labels` and `points`, in pixels, before NMS."""

    def suppress(self, proposals: InstanceData) -> InstanceData:
        """Per-class NMS, in the original image, on the proposals of one view or of several."""
        nms = self.test_cfg.nms
        if nms.type not in ("nms", "soft_nms"):  # mmcv would pass any other text to eval()
            raise ValueError(f"expected an NMS of type 'nms' or 'soft_nms', got {nms.type!r}")
        if not len(proposals):
            return proposals
        scored, kept = batched_nms(proposals.bboxes, proposals.scores, proposals.labels, nms)
        detections = proposals[kept[: self.test_cfg.max_per_img]]
        detections.scores = scored[: len(detections), -1]
        return detections


def best_by_level(
    logits: Tensor, level_sizes: Sequence[int], count: int, threshold: float
) -> tuple[Tensor, Tensor, Tensor]:
    """On each level of each image, the best `count` (cell, class) pairs that pass the threshold.

    Takes (B * P, C) logits. Returns the pairs' rows, labels and scores, ordered by image.
    """
    classes = logits.shape[1]
    logits = logits.view(-1, sum(level_sizes) * classes)
    start, best = 0, []
    for level in logits.split([size * classes for size in level_sizes], 1):
        best.append(start + level.topk(min(count, level.shape[1]), sorted=False).indices)
        start += level.shape[1]
    images = torch.arange(len(logits), device=logits.device)[:, None]
    pairs = (torch.cat(best, 1) + images * logits.shape[1]).flatten()
    scores = logits.flatten()[pairs].float().sigmoid()
    passing = (scores > threshold).nonzero()[:, 0]
    return pairs[passing] // classes, pairs[passing] % classes, scores[passing]
