"""3D boxes: as the camera sees them, and from above."""

import cv2
import numpy as np
import torch
from torch import Tensor

from ..geometry.cameras import EDGES, FRONT, cuboid_corners, project
from .shapes import class_color, draw_lines, draw_outline
from .text import Color, write

_NEAREST = 0.1  # metres
_RING = 10  # metres between the circles of the view from above
_GROUND, _GREY = 32, (150, 150, 150)


def draw_cuboid(picture: np.ndarray, cuboid: Tensor, camera: Tensor, color: Color) -> None:
    """Its front face is crossed. An edge that reaches behind the camera is cut off before it."""
    edges = cuboid_corners(cuboid)[torch.tensor([*EDGES, FRONT[::2], FRONT[1::2]])]  # (14, 2, 3)
    edges = edges[edges[..., 2].amax(1) > _NEAREST]
    depths, others = edges[..., 2:], edges.flip(1)
    share = torch.where(depths < _NEAREST, (_NEAREST - depths) / (others[..., 2:] - depths), 0)
    draw_lines(picture, project(edges.lerp(others, share), camera), color)


def birds_eye_view(cuboids: Tensor, labels: Tensor, side: int) -> np.ndarray:
    """A square with the camera at the middle of its bottom edge. A tick shows where each heads."""
    view = np.full((side, side, 3), _GROUND, np.uint8)
    feet = cuboid_corners(cuboids)[:, :4, ::2]
    reach = float(torch.cat([(feet.abs() * torch.tensor([2, 1])).flatten(), torch.ones(1)]).max())
    rings = min(max(int(reach // _RING) + 1, 4), 12)
    scale = side / (rings * _RING)
    for ring in range(1, rings + 1):
        radius = round(ring * _RING * scale)
        cv2.circle(view, (side // 2, side), radius, (70, 70, 70), 1, cv2.LINE_AA)
        if ring % 2 == 0:
            write(view, [f"{ring * _RING} m"], 0, side - radius + 14, 10, _GREY)
    rings_in_pixels = feet * torch.tensor([scale, -scale]) + torch.tensor([side / 2, side])
    for ring_points, label in zip(rings_in_pixels, labels.tolist(), strict=True):
        middle, front = ring_points.mean(0), ring_points[:2].mean(0)
        draw_outline(view, ring_points, class_color(label))
        draw_lines(view, torch.stack([middle, middle.lerp(front, 1.5)])[None], class_color(label))
    return view
