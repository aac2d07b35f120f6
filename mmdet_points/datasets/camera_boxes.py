"""Carries 3D boxes and their camera through the transforms that move 2D boxes."""

import math
from collections.abc import Sequence

from ..errors import UserError
from ..geometry.cameras import wrapped
from .landmark_boxes import LandmarkBoxes


class CameraBoxes(LandmarkBoxes):
    """Its `attributes` are "cuboids" (N, 7), "alphas" (N,), "cameras" (N, 3, 4) and "is_to_scale"
    (N,), which is false where a random zoom has hidden the object's distance.

    A cuboid always projects onto its object: resizing and shifting change the camera, and a flip
    mirrors the world too.
    """

    def rescale_(self, scale_factor: Sequence[float]) -> None:
        super().rescale_(scale_factor)
        cameras = self.attributes["cameras"]
        cameras[:, :2] *= cameras.new_tensor(scale_factor)[:, None]

    def translate_(self, distances: Sequence[float]) -> None:
        super().translate_(distances)
        cameras = self.attributes["cameras"]
        cameras[:, :2] += cameras.new_tensor(distances)[:, None] * cameras[:, 2:]

    def flip_(self, img_shape: Sequence[int], direction: str = "horizontal") -> None:
        if direction != "horizontal":
            raise UserError("3D boxes stand upright, so they can be mirrored only horizontally.")
        super().flip_(img_shape, direction)
        cameras, cuboids, alphas = (self.attributes[n] for n in ("cameras", "cuboids", "alphas"))
        cameras[:, 0] = img_shape[1] * cameras[:, 2] - cameras[:, 0]
        cameras[:, :, 0] *= -1
        cuboids[:, 3] *= -1
        for angles in (cuboids[:, 6], alphas):
            angles.copy_(wrapped(math.pi - angles))
