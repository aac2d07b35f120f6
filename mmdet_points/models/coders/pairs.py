"""Boxes from pairs of corners, and the centres that confirm them."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...geometry.boxes import box_centers, box_sizes, boxes_around
from ..detections import select

LARGE_AREA = 150**2  # in the original image; above it, the central region narrows


class Keypoints(NamedTuple):
    scores: Tensor  # (B, K)
    labels: Tensor  # (B, K)
    points: Tensor  # (B, K, 2)


def best_pairs(
    first: Keypoints, second: Keypoints, is_match: Tensor, count: int
) -> dict[str, Tensor]:
    """The best boxes from a top-left and a bottom-right corner of one class that (B, K, K)
    `is_match` allows. A corner may be in any number of them. Unused entries score zero."""
    is_box = (second.points[:, None] > first.points[:, :, None]).all(-1)
    is_pair = is_match & is_box & (first.labels[:, :, None] == second.labels[:, None])
    is_pair = is_pair & (first.scores[:, :, None] > 0) & (second.scores[:, None] > 0)
    means = (first.scores[:, :, None] + second.scores[:, None]) / 2
    scores, entries = (means * is_pair).flatten(1).topk(min(count, means.shape[1] * means.shape[2]))
    start = select(first._asdict(), entries // means.shape[2])
    end = select(second._asdict(), entries % means.shape[2])
    return dict(
        scores=scores,
        labels=start["labels"],
        bboxes=torch.cat([start["points"], end["points"]], 2),
        corner_scores=torch.stack([start["scores"], end["scores"]], 2),
    )


def with_mirrored_pooled(found: dict[str, Tensor], width: float) -> dict[str, Tensor]:
    """Appends the detections of a batch's second half, which is mirrored, to those of its first."""
    pooled = {}
    for name, values in found.items():
        plain, mirrored = values.unflatten(0, (2, -1))
        if name == "bboxes":
            x1, y1, x2, y2 = mirrored.unbind(-1)
            mirrored = torch.stack([width - x2, y1, width - x1, y2], -1)
        pooled[name] = torch.cat([plain, mirrored], 1)
    return pooled


def central_regions(boxes: Tensor) -> Tensor:
    """The middle third of each side, or for a large box the middle fifth."""
    sizes = box_sizes(boxes)
    parts = torch.where(sizes.prod(-1, keepdim=True) <= LARGE_AREA, 3, 5)
    return boxes_around(box_centers(boxes), sizes / (2 * parts))


def confirming_scores(boxes: Tensor, labels: Tensor, centers: Keypoints) -> Tensor:
    """For (B, N, 4) boxes: the score of the first centre that has a box's class and lies strictly
    inside its central region, or zero."""
    regions, points = central_regions(boxes)[:, :, None], centers.points[:, None]
    is_inside = ((points > regions[..., :2]) & (points < regions[..., 2:])).all(-1)
    confirms = (
        is_inside & (labels[:, :, None] == centers.labels[:, None]) & (centers.scores[:, None] > 0)
    )
    return (centers.scores[:, None] * (confirms & (confirms.long().cumsum(2) == 1))).sum(2)
