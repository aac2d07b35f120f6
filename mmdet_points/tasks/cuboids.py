import math
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..geometry.affine import is_mirror, is_upright
from ..geometry.cameras import EDGES, FRONT, cuboid_corners, project, wrapped
from .base import Fields, Labels, Pen, Task

_NEAREST = 0.1  # metres


class Cuboids(Task):
    """3D boxes, as in `geometry.cameras`. They have no landmarks, and KITTI scores them."""

    name = field = "cuboids"
    noun = "3D boxes"
    written_as: ClassVar[Mapping[str, str]] = dict(cuboids="cuboid", alphas="alpha", depths="depth")
    box_weight = 0

    def labelled(self, labels: Labels) -> Collection[int]:
        return range(len(labels.xywh) if labels.has_cameras else 0)

    def move_(self, attributes: Fields, matrix: np.ndarray) -> None:
        """Keeps each cuboid projecting onto its object, when `matrix` moves the image.

        Scaling and shifting change the camera, and a flip mirrors the world too.
        """
        if not is_upright(matrix):
            raise UserError(
                "3D boxes stand upright, so their image cannot be turned, sheared or flipped "
                "vertically. Only resize, crop and shift it, or flip it horizontally."
            )
        cameras, cuboids = (attributes[name].numpy() for name in ("cameras", self.field))
        scales, shifts = np.array([matrix.diagonal(), matrix[:, 2]], np.float32)[:, :2, None]
        cameras[:, :2] = scales * cameras[:, :2] + shifts * cameras[:, 2:]
        if is_mirror(matrix):
            cameras[:, :, 0] *= -1
            cuboids[:, 3] *= -1
            for angles in (attributes[self.field][:, 6], attributes["alphas"]):
                angles.copy_(wrapped(math.pi - angles))

    def is_drawn(self, fields: Fields, pen: Pen) -> bool:
        return self.field in fields and pen.camera is not None

    def draw(self, fields: Fields, pen: Pen, drawn: Sequence[Task]) -> None:
        """Its front face is crossed. An edge that reaches behind the camera is cut short."""
        assert pen.camera is not None
        edges = cuboid_corners(fields[self.field])[torch.tensor([*EDGES, FRONT[::2], FRONT[1::2]])]
        edges = edges[edges[..., 2].amax(1) > _NEAREST]
        depths, others = edges[..., 2:], edges.flip(1)
        share = torch.where(depths < _NEAREST, (_NEAREST - depths) / (others[..., 2:] - depths), 0)
        pen.lines(project(edges.lerp(others, share), pen.camera))

    def footprints(self, found: Fields) -> Tensor | None:
        return cuboid_corners(found[self.field])[:, :4, ::2] if self.field in found else None
