"""Works out each object's landmarks, once, when a training set is opened."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..geometry.boxes import pairwise_iou
from ..geometry.landmarks import LANDMARKS, box_of_extremes, side_midpoints
from ..geometry.outlines import contour, extreme_points
from .masks import outlines_of
from .records import Annotations

_AGREEMENT = 0.7  # the least IoU of an annotated box and the bounds of its mask


def landmarks_of(
    annotations: Annotations,
    tasks: Sequence[str],
    contour_points: int,
    keypoint_source: Annotations | None = None,
) -> dict[str, np.ndarray]:
    """(N, K, 3) labels for each task. Without a mask, an object has the landmarks of its box, and
    its contour counts as unknown. Keypoints may come from a second file on the same images."""
    boxes = annotations.boxes()
    counts = dict(bbox=4, segm=contour_points)
    labels = {t: np.ones((len(boxes), counts[t], 3), np.float32) for t in tasks if t in counts}
    if "bbox" in labels:
        labels["bbox"][..., :2] = side_midpoints(torch.from_numpy(boxes)).numpy()
    for index in np.flatnonzero(~annotations.crowds).tolist() if labels else ():
        mask = annotations.masks.get(index)
        parts = [] if mask is None else outlines_of(mask)
        if "bbox" in labels and parts:
            labels["bbox"][index, :, :2] = extreme_points(parts)
        if "segm" in labels:
            points = contour(parts, boxes[index], contour_points, traced=isinstance(mask, dict))
            labels["segm"][index] = np.column_stack([points, np.full(len(points), bool(parts))])
    if "bbox" in labels:
        _trust_boxes(annotations, torch.from_numpy(labels["bbox"])[..., :2])
    if "keypoints" in tasks:
        labels["keypoints"] = _keypoints(annotations, keypoint_source or annotations)
    return {LANDMARKS[task]: values for task, values in labels.items()}


def _trust_boxes(annotations: Annotations, extremes: Tensor) -> None:
    """Where a mask is not that of its box, the box is what gets scored, so it is what is learnt."""
    boxes = torch.from_numpy(annotations.boxes()).float()
    is_far = pairwise_iou(boxes[:, None], box_of_extremes(extremes)[:, None]).flatten() < _AGREEMENT
    if is_far.any():
        extremes[is_far] = side_midpoints(boxes[is_far])
        annotations.warn(
            f"{int(is_far.sum())} masks do not fit their boxes, and give no extreme points"
        )


def _keypoints(annotations: Annotations, source: Annotations) -> np.ndarray:
    rows = {index: index for index in source.keypoints}
    if source is not annotations:
        row_of = {annotations.identity(index): index for index in range(len(annotations.xywh))}
        rows = {i: row_of[key] for i in source.keypoints if (key := source.identity(i)) in row_of}
        if lost := len(source.keypoints) - len(rows):
            source.warn(f"left out {lost} objects that {annotations.path} does not list")
    labels = np.zeros((len(annotations.xywh), len(source.joints()), 3), np.float32)
    for index, row in rows.items():
        labels[row] = source.keypoints[index]
    labels[..., 2] = labels[..., 2] > 0  # hidden joints are labelled too
    return labels
