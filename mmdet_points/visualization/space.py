"""Objects on the ground, from above."""

import cv2
import numpy as np
import torch
from torch import Tensor

from .shapes import class_color, draw_lines, draw_outline
from .text import write

_RING = 10  # metres between the circles of the view from above
_GROUND, _GREY = 32, (150, 150, 150)


def birds_eye_view(feet: Tensor, labels: Tensor, side: int) -> np.ndarray:
    """A square with the camera at the middle of its bottom edge. A tick shows where each heads.

    Args:
        feet: The objects' footprints, as `Task.footprints` gives them.
    """
    view = np.full((side, side, 3), _GROUND, np.uint8)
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
