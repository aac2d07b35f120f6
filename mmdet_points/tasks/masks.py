from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..geometry.boxes import bounds, box_centers, clamp_within
from ..geometry.landmarks import LANDMARKS
from ..geometry.masks import rle_of
from ..geometry.outlines import Outline, box_polygon, contour
from .base import Fields, Labels, Pen, Task


class Masks(Task):
    """Instance masks. Their landmarks are a contour: anticlockwise, from the top middle.

    An object without a mask has the contour of its box, which counts as unknown.
    """

    name = iou_type = "segm"
    noun = "masks"
    field = landmarks = LANDMARKS[name]
    needs_masks = True
    written_as: ClassVar[Mapping[str, str]] = dict(contours="contour")
    box_weight, fills_box = 1, True

    def labelled(self, labels: Labels) -> Collection[int]:
        return labels.masks.keys()

    def landmarks_of(self, labels: Labels, contour_points: int, poses: Labels) -> np.ndarray:
        boxes = labels.boxes()
        contours = np.ones((len(boxes), contour_points, 3), np.float32)
        for index in np.flatnonzero(~labels.crowds).tolist():
            parts, is_traced = (
                labels.outlines.get(index, []),
                isinstance(labels.masks.get(index), dict),
            )
            contours[index, :, :2] = contour(parts, boxes[index], contour_points, is_traced)
            contours[index, :, 2] = bool(parts)
        return contours

    def restarted(self, points: Tensor, matrix: np.ndarray) -> Tensor:
        return _from_top_middle(points)

    def fitted(self, labels: Tensor, boxes: Tensor, outlines: Sequence[Outline]) -> Tensor:
        rows = [row for row, parts in enumerate(outlines) if parts]
        labels = labels.clone()
        labels[rows, :, :2] = clamp_within(labels[rows, :, :2], boxes[rows])
        return _from_top_middle(labels)

    def coco_truth(self, labels: Labels, index: int, shape: Sequence[int]) -> dict[str, Any]:
        if (mask := labels.masks.get(index)) is not None:
            return dict(segmentation=rle_of(mask, shape))
        x, y, width, height = labels.xywh[index]
        region = box_polygon((x, y, x + width, y + height))
        return dict(segmentation=rle_of([region], shape), iscrowd=1)

    def coco_results(self, found: Fields, shape: Sequence[int]) -> list[dict[str, Any]]:
        return [dict(segmentation=rle_of([ring], shape)) for ring in found[self.field].numpy()]

    def draw(self, fields: Fields, pen: Pen, drawn: Sequence[Task]) -> None:
        pen.tint(fields[self.field])
        pen.outline(fields[self.field], 2)


def _from_top_middle(contours: Tensor) -> Tensor:
    points, count = contours[..., :2], contours.shape[-2]
    box = bounds(points)
    top_middle = torch.stack([box_centers(box)[..., 0], box[..., 1]], -1)
    start = (points - top_middle[..., None, :]).norm(dim=-1).argmin(-1, keepdim=True)
    order = (start + torch.arange(count, device=start.device)) % count
    return contours.take_along_dim(order[..., None], -2)
