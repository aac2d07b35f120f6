"""Carries 3D boxes and their camera through the transforms that move 2D boxes."""

import numpy as np

from ..tasks import CUBOIDS
from .landmark_boxes import LandmarkBoxes


class CameraBoxes(LandmarkBoxes):
    """Its `attributes` are "cuboids" (N, 7), "alphas" (N,), "cameras" (N, 3, 4) and "is_to_scale"
    (N,), which is false where a random zoom has hidden the object's distance."""

    def _follow(self, matrix: np.ndarray) -> None:
        CUBOIDS.move_(self.attributes, matrix)
        super()._follow(matrix)
