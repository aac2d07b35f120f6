import math
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from ..datasets.pixels import read_image
from ..geometry.affine import for_opencv, scaling
from ..geometry.landmarks import Skeleton
from ..geometry.views import View
from ..models.detections import confident
from ..models.ground_truth import GroundTruth
from ..tasks import TASKS, task_of_landmarks
from .pen import PicturePen
from .shapes import BASE_SIDE, class_color, line_width
from .space import birds_eye_view
from .text import legible_name, write

MIN_SCORE = 0.3
_GLOWS = dict(top_left=(0, 255, 0), bottom_right=(255, 128, 0), center=(0, 0, 255))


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
    footprints = (task.footprints(dict(shown.items())) for task in TASKS.values())
    from_above = [
        birds_eye_view(f, shown.labels, len(picture)) for f in footprints if f is not None
    ]
    return np.hstack([picture, *from_above]) if from_above else picture


def draw_truth(
    image: np.ndarray, truth: GroundTruth, count: int, meta: Mapping[str, Any]
) -> np.ndarray:
    """The first `count` objects of a batch of one image. `meta` has `classes` and `skeleton`."""
    fields = dict(truth.attributes, bboxes=truth.boxes, labels=truth.labels)
    fields |= {name: task_of_landmarks(name).shown(v) for name, v in truth.landmarks.items()}
    objects = InstanceData(**{name: values[0, :count] for name, values in fields.items()})
    camera = fields["cameras"][0, 0].numpy() if "cameras" in fields else None
    return draw_objects(image, objects, meta["classes"], meta.get("skeleton"), camera)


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
    projection = None if camera is None else torch.tensor(np.asarray(camera)).float()
    for index, label in reversed(list(enumerate(labels))):
        joints = skeleton if skeleton and classes[label] in skeleton["classes"] else None
        pen = PicturePen(picture, zoom, class_color(label), joints, projection)
        fields = {name: values[index] for name, values in objects.items()}
        drawn = [task for task in TASKS.values() if task.is_drawn(fields, pen)]
        for task in drawn:
            task.draw(fields, pen, drawn)
    for index, label in reversed(list(enumerate(labels))):
        words = [legible_name(classes[label], label)]
        words += [f" {objects.scores[index]:.2f}"] if "scores" in objects else []
        x, y = boxes[index, :2].int().tolist()
        write(picture, words, x, y, 11 * line_width(picture), class_color(label))
    return picture


def _with_heatmaps(image: np.ndarray, sample: DetDataSample) -> np.ndarray:
    """Top-left corners glow green, bottom-right ones blue, and centres red."""
    view, (height, width) = View.of(sample.metainfo), sample.pad_shape
    picture = image.astype(np.float32)
    for kind, scores in sample.pred_heatmaps.items():
        to_input = scaling((width / scores.shape[1], height / scores.shape[0]))
        matrix = for_opencv(np.linalg.inv(view.matrix) @ to_input)[:2]
        glow = cv2.warpAffine(scores.float().cpu().numpy(), matrix, image.shape[1::-1])
        picture += np.minimum(1.5 * glow, 1)[..., None] * (
            np.array(_GLOWS[kind], np.float32) - picture
        )
    return picture.astype(np.uint8)
