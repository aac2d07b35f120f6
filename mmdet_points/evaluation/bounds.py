"""The best scores that the labels themselves allow, once they are resampled or displaced."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..datasets import Annotations
from ..geometry.masks import rle_of
from ..tasks import KEYPOINTS, MASKS
from .results import Result
from .scoring import Scores, Shapes, score


def contour_bound(annotations: Annotations, shapes: Shapes, count: int) -> Scores:
    """The mask scores of a model that predicts each object's `count` contour points exactly."""
    contours = MASKS.landmarks_of(annotations, count, annotations)[..., :2]
    results = [
        dict(result, segmentation=rle_of([contours[index]], shapes[result["image_id"]]))
        for index, result in _perfect(annotations, annotations.masks)
    ]
    return score(MASKS.name, annotations, annotations.classes, results, shapes)


def keypoint_bound(
    annotations: Annotations, shapes: Shapes, error: float, sigmas: Sequence[float]
) -> Scores:
    """The keypoint scores of a model that misses every joint by `error` pixels."""
    results = [
        dict(
            result,
            keypoints=(annotations.keypoints[index] + np.array([error, 0, 0])).ravel().tolist(),
        )
        for index, result in _perfect(annotations, annotations.keypoints)
    ]
    return score(KEYPOINTS.name, annotations, annotations.classes, results, shapes, sigmas)


def _perfect(annotations: Annotations, labelled: Mapping[int, Any]) -> list[tuple[int, Result]]:
    image_ids = [annotations.images[image].id for image in annotations.image_indices]
    return [
        (
            index,
            dict(image_id=image_ids[index], label=int(annotations.class_indices[index]), score=1.0),
        )
        for index in labelled
        if not annotations.crowds[index]
    ]
