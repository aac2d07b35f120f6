"""Merges the detections of several views by voting, as LSNet's multi-scale test does."""

import torch
from mmengine.structures import InstanceData
from torchvision.ops import batched_nms

from ...geometry.boxes import pairwise_iou


def vote(
    pooled: InstanceData,
    iou_threshold: float = 0.66,
    min_score: float = 0.05,
    max_per_img: int = 1000,
) -> InstanceData:
    """The best detection of a class gathers all that overlap it by `iou_threshold`, and so on.

    Each group gives its score-weighted mean box and landmarks, with its best score. Its other
    members stay too, with their scores times 1 - IoU, if that leaves them `min_score`.
    """
    if not len(pooled):
        return pooled
    leaders = batched_nms(pooled.bboxes, pooled.scores, pooled.labels, iou_threshold)
    iou = pairwise_iou(pooled.bboxes[leaders], pooled.bboxes)
    iou *= pooled.labels[leaders, None] == pooled.labels
    # The first leader to reach the threshold; if rounding leaves none, the nearest.
    group = iou.clamp(max=iou_threshold).argmax(0)
    group[leaders] = torch.arange(len(leaders), device=group.device)

    weights = (group == group[leaders, None]) * pooled.scores
    weights /= weights.sum(1, keepdim=True)
    merged = pooled[leaders]
    for name, values in pooled.items():
        if values.ndim > 1:
            # Differences from the leader are small, so their mean loses little to rounding.
            differences = (values - merged[name][group]).to(weights.dtype)
            merged[name] = merged[name] + torch.tensordot(weights, differences, 1).to(values.dtype)

    members = pooled.clone()
    members.scores = pooled.scores * (1 - iou.gather(0, group[None])[0])
    result = InstanceData.cat([merged, members[members.scores >= min_score]])
    return result[result.scores.argsort(descending=True, stable=True)[:max_per_img]]
