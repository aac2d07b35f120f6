"""Drawing on BGR pictures, in place. Points that are not numbers are left out."""

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from .text import Color

BASE_SIDE = 640  # of a picture whose lines are one pixel wide
BLACK, WHITE = (0, 0, 0), (255, 255, 255)


def class_color(label: int) -> Color:
    """Steps of the golden ratio keep any number of hues apart."""
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb((0.55 + 0.618 * label) % 1, 0.75, 1))


def line_width(picture: np.ndarray) -> int:
    return max(round(math.sqrt(picture.shape[0] * picture.shape[1]) / BASE_SIDE), 1)


def _pixels(points: Tensor) -> list:
    """In sixteenths, as OpenCV takes them with `shift=4`, and counted from a pixel's middle."""
    points = points[points.flatten(1).isfinite().all(1)]
    return (16 * (points.clamp(-1e6, 1e6) - 0.5)).round().int().tolist()


def draw_lines(picture: np.ndarray, ends: Tensor, color: Color, weight: int = 1) -> None:
    """`ends` is (N, 2, 2)."""
    for start, end in _pixels(ends):
        cv2.line(picture, start, end, color, weight * line_width(picture), cv2.LINE_AA, 4)


def draw_outline(picture: np.ndarray, ring: Tensor, color: Color, weight: int = 1) -> None:
    draw_lines(picture, torch.stack([ring, ring.roll(1, 0)], 1), color, weight)


def draw_dots(picture: np.ndarray, points: Tensor, color: Color) -> None:
    for point in _pixels(points):
        for radius, fill in ((56, BLACK), (40, color)):
            cv2.circle(
                picture, point, radius * line_width(picture), fill, cv2.FILLED, cv2.LINE_AA, 4
            )


def tint(picture: np.ndarray, ring: Tensor, color: Color) -> None:
    outline = ring.round().int().numpy().clip(0, np.array(picture.shape[1::-1], np.int32) - 1)
    x, y, width, height = cv2.boundingRect(outline)
    patch = picture[y : y + height, x : x + width]
    filled = cv2.fillPoly(patch.copy(), [outline], color, offset=(-x, -y))
    patch[:] = cv2.addWeighted(patch, 0.6, filled, 0.4, 0)


def sheet_of(pictures: Sequence[np.ndarray], columns: int, width: int = BASE_SIDE) -> np.ndarray:
    """Each is scaled to fit a tile of this width, and of the median picture's shape."""
    columns = min(columns, len(pictures))
    height = max(round(width * min(np.median([p.shape[0] / p.shape[1] for p in pictures]), 2)), 1)
    sheet = np.full(
        (-(-len(pictures) // columns), height + 4, columns, width + 4, 3), 255, np.uint8
    )
    for index, picture in enumerate(pictures):
        scale = min(height / picture.shape[0], width / picture.shape[1])
        size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
        tile = sheet[index // columns, 2 : 2 + size[1], index % columns, 2 : 2 + size[0]]
        tile[:] = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    return sheet.reshape(-1, columns * (width + 4), 3)
