"""Works out each object's landmarks, once, when a training set is opened."""

from collections.abc import Sequence

import numpy as np

from ..tasks import task_named
from .records import Annotations


def landmarks_of(
    annotations: Annotations,
    tasks: Sequence[str],
    contour_points: int,
    keypoint_source: Annotations | None = None,
) -> dict[str, np.ndarray]:
    """(N, K, 3) labels by field. Keypoints may come from a second file on the same images."""
    poses = keypoint_source or annotations
    return {
        task.landmarks: task.landmarks_of(annotations, contour_points, poses)
        for task in map(task_named, tasks)
        if task.landmarks
    }
