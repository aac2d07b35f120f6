import math
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ..datasets.pixels import read_image
from ..geometry.landmarks import Skeleton
from ..geometry.views import View
from ..models.detections import confident
from .shapes import (
    BASE_SIDE,
    BLACK,
    WHITE,
    class_color,
    draw_dots,
    draw_lines,
    draw_outline,
    line_width,
    tint,
)
from .space import birds_eye_view, draw_cuboid
from .text import legible_name, write

MIN_SCORE = 0.3
_GLOWS = dict(top_left=(0, 255, 0), bottom_right=(255, 128, 0), center=(0, 0, 255))
_POINTS = ("contours", "keypoints", "extremes", "points", "origins")


def draw_scored(
    sample: DetDataSample, meta: Mapping[str, Any], bit_depth: int | None
) -> np.ndarray:
    """The prediction for one of a data set's images, on that image."""
    image = read_image(sample.img_path, sample.ori_shape[1::-1], bit_depth)
    return draw_prediction(image, sample, meta)


def draw_prediction(
    image: np.ndarray, sample: DetDataSample, meta: Mapping[str, Any], min_score: float = MIN_SCORE
) -> np.ndarray:
    """All that a model says of a BGR image. `meta` has its `classes` and `skeleton`."""
    if "pred_heatmaps" in sample:
        image = _with_heatmaps(image, sample)
    shown = confident(sample.pred_instances, min_score)
    picture = draw_objects(
        image, shown, meta["classes"], meta.get("skeleton"), sample.get("camera")
    )
    if "cuboids" not in shown:
        return picture
    return np.hstack([picture, birds_eye_view(shown.cuboids, shown.labels, len(picture))])


def draw_objects(
    image: np.ndarray,
    objects: InstanceData,
    classes: Sequence[str],
    skeleton: Skeleton | None = None,
    camera: np.ndarray | None = None,
) -> np.ndarray:
    """A copy of the image, enlarged if it is small, with detections or labels: the first on top."""
    zoom = math.ceil(BASE_SIDE / max(image.shape[:2]))
    picture = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    labels, boxes = objects.labels.tolist(), objects.bboxes * zoom
    for index, label in reversed(list(enumerate(labels))):
        color = class_color(label)
        if camera is not None and "cuboids" in objects:
            zoomed = torch.tensor(np.asarray(camera) * [[zoom], [zoom], [1]]).float()
            draw_cuboid(picture, objects.cuboids[index], zoomed, color)
        else:
            ring = boxes[index, torch.tensor([[0, 1], [2, 1], [2, 3], [0, 3]])]
            draw_outline(picture, ring, color, 1 if "contours" in objects else 2)
        points = {name: objects[name][index] * zoom for name in _POINTS if name in objects}
        is_jointed = skeleton and classes[label] in skeleton["classes"]
        _draw_points(picture, points, skeleton if is_jointed else None, color)
    for index, label in reversed(list(enumerate(labels))):
        words = [legible_name(classes[label], label)]
        words += [f" {objects.scores[index]:.2f}"] if "scores" in objects else []
        x, y = boxes[index, :2].int().tolist()
        write(picture, words, x, y, 11 * line_width(picture), class_color(label))
    return picture


def _draw_points(
    picture: np.ndarray,
    points: dict[str, Tensor],
    skeleton: Skeleton | None,
    color: tuple[int, ...],
) -> None:
    """Vectors and learned points show only where no mask or pose would be cluttered by them."""
    if "contours" in points:
        tint(picture, points["contours"], color)
        draw_outline(picture, points["contours"], color, 2)
    if "keypoints" in points and skeleton:
        bones = [list(map(skeleton["joints"].index, bone)) for bone in skeleton["bones"]]
        ends = points["keypoints"][torch.tensor(bones, dtype=torch.long).view(-1, 2)]
        draw_lines(picture, ends, BLACK, 3)
        draw_lines(picture, ends, color)
        draw_dots(picture, points["keypoints"], WHITE)
    elif (
        "contours" not in points
        and (learned := points.get("points", points.get("extremes"))) is not None
    ):
        if "origins" in points:
            draw_lines(
                picture, torch.stack([points["origins"].expand_as(learned), learned], 1), color
            )
        draw_dots(picture, learned, color)


def _with_heatmaps(image: np.ndarray, sample: DetDataSample) -> np.ndarray:
    """Top-left corners glow green, bottom-right ones blue, and centres red."""
    view, (height, width) = View.of(sample.metainfo), sample.pad_shape
    picture = image.astype(np.float32)
    for kind, scores in sample.pred_heatmaps.items():
        cell = torch.tensor([width / scores.shape[1], height / scores.shape[0]])
        first, second = view.to_image(torch.stack([0.5 * cell, 1.5 * cell])) - 0.5
        matrix = torch.column_stack([(second - first).diag(), first]).numpy()
        glow = cv2.warpAffine(scores.float().cpu().numpy(), matrix, image.shape[1::-1])
        picture += np.minimum(1.5 * glow, 1)[..., None] * (
            np.array(_GLOWS[kind], np.float32) - picture
        )
    return picture.astype(np.uint8)
