from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..geometry.landmarks import LANDMARKS
from .base import Fields, Labels, Pen, Task


class Keypoints(Task):
    """The joints of a skeleton. Each stays itself under a turn, and a mirror swaps the sides."""

    name = iou_type = "keypoints"
    noun = "poses"
    field = landmarks = LANDMARKS[name]
    has_skeleton = fills_box = True
    max_detections = 20
    statistics = (
        *("mAP", "mAP_50", "mAP_75", "mAP_m", "mAP_l"),
        *("AR@{}", "AR_50", "AR_75", "AR_m", "AR_l"),
    )

    def labelled(self, labels: Labels) -> Collection[int]:
        return labels.keypoints.keys()

    def to_detect(self, labels: Labels) -> list[int]:
        return list(labels.keypoints)

    def landmarks_of(self, labels: Labels, contour_points: int, poses: Labels) -> np.ndarray:
        rows = {index: index for index in poses.keypoints}
        if poses is not labels:
            row_of = {labels.identity(index): index for index in range(len(labels.xywh))}
            rows = {i: row_of[key] for i in poses.keypoints if (key := poses.identity(i)) in row_of}
            if lost := len(poses.keypoints) - len(rows):
                poses.warn(f"left out {lost} objects that {labels.path} does not list")
        joints = np.zeros((len(labels.xywh), len(poses.joints()), 3), np.float32)
        for index, row in rows.items():
            joints[row] = poses.keypoints[index]
        joints[..., 2] = joints[..., 2] > 0  # hidden joints are labelled too
        return joints

    def clip_(self, labels: np.ndarray, size: Sequence[int]) -> None:
        """A joint beyond the edge is flagged -1."""
        before = labels[..., :2].copy()
        super().clip_(labels, size)
        is_lost = (np.abs(labels[..., :2] - before) >= 0.5).any(-1)
        labels[is_lost, 2] = -np.abs(labels[is_lost, 2])

    def coco_truth(self, labels: Labels, index: int, shape: Sequence[int]) -> dict[str, Any]:
        joints = labels.keypoints.get(index, np.zeros((len(labels.joints()), 3)))
        return dict(keypoints=joints.ravel().tolist(), num_keypoints=int((joints[:, 2] > 0).sum()))

    def coco_results(self, found: Fields, shape: Sequence[int]) -> list[dict[str, Any]]:
        flagged = np.insert(found[self.field].numpy(), 2, 1, axis=2)
        return [dict(keypoints=joints.ravel().tolist()) for joints in flagged]

    def shown(self, labels: Tensor) -> Tensor:
        return labels[..., :2].where(labels[..., 2:] > 0, torch.nan)

    def is_drawn(self, fields: Fields, pen: Pen) -> bool:
        return self.field in fields and pen.skeleton is not None

    def draw(self, fields: Fields, pen: Pen, drawn: Sequence[Task]) -> None:
        assert pen.skeleton is not None
        joints = fields[self.field]
        bones = [list(map(pen.skeleton["joints"].index, bone)) for bone in pen.skeleton["bones"]]
        pen.lines(joints[torch.tensor(bones, dtype=torch.long).view(-1, 2)], edged=True)
        pen.dots(joints, white=True)
