from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..geometry.boxes import box_ring, box_sizes, clamp_within
from ..geometry.landmarks import LANDMARKS, side_midpoints
from ..geometry.outlines import Outline, extreme_points
from .base import Fields, Labels, Pen, Task


class Boxes(Task):
    """Upright boxes. Their landmarks are the extreme points: top, left, bottom and right.

    An object whose outline is not known has the midpoints of its box's sides.
    """

    name = iou_type = "bbox"
    noun, field, landmarks = "boxes", "bboxes", LANDMARKS[name]
    needs_masks, has_own_labels = True, False
    written_as: ClassVar[Mapping[str, str]] = dict(bboxes="bbox")

    def labelled(self, labels: Labels) -> Collection[int]:
        return range(len(labels.xywh))

    def landmarks_of(self, labels: Labels, contour_points: int, poses: Labels) -> np.ndarray:
        # Where a mask is not that of its box, the box is what gets scored, so it is what is learnt.
        if unfit := len(labels.outlines) - len(labels.fitting_outlines):
            labels.warn(f"{unfit} masks do not fit their boxes, and give no extreme points")
        points = _extremes(torch.from_numpy(labels.boxes()), labels.fitting_outlines)
        return np.insert(points.float().numpy(), 2, 1, axis=2)

    def restarted(self, points: Tensor, matrix: np.ndarray) -> Tensor:
        x, y = -matrix[:2, 1]  # where "up" now points
        return points.roll(int(np.argmax([-y, -x, y, x])), -2)

    def fitted(self, labels: Tensor, boxes: Tensor, outlines: Sequence[Outline]) -> Tensor:
        points = _extremes(boxes, {row: parts for row, parts in enumerate(outlines) if parts})
        return torch.cat([clamp_within(points, boxes), labels[..., 2:]], -1)

    def coco_results(self, found: Fields, shape: Sequence[int]) -> list[dict[str, Any]]:
        boxes = found[self.field]
        return [dict(bbox=xywh) for xywh in torch.cat([boxes[:, :2], box_sizes(boxes)], 1).tolist()]

    def draw(self, fields: Fields, pen: Pen, drawn: Sequence[Task]) -> None:
        """Also draws the points that a model made the box from, and its vectors to them."""
        if weight := min(task.box_weight for task in drawn):
            pen.outline(box_ring(fields[self.field]), weight)
        points = fields.get("points", fields.get(self.landmarks))
        if points is not None and not any(task.fills_box for task in drawn):
            if "origins" in fields:
                pen.lines(torch.stack([fields["origins"].expand_as(points), points], 1))
            pen.dots(points)


def _extremes(boxes: Tensor, outlines: Mapping[int, Outline]) -> Tensor:
    points = side_midpoints(boxes).numpy()
    for row, parts in outlines.items():
        points[row] = extreme_points(parts)
    return torch.from_numpy(points)
