"""Affine maps of the plane, as (3, 3) matrices on (x, y, 1). Pixels count from a corner."""

import math
from collections.abc import Sequence

import numpy as np

MIRRORED_AXES = {"horizontal": (0,), "vertical": (1,), "diagonal": (0, 1)}
_ROUNDING = 1e-6  # of float32, in which MMDetection keeps its matrices


def scaling(factors: Sequence[float], shift: Sequence[float] = (0, 0)) -> np.ndarray:
    """Scales about the origin, and then shifts."""
    return np.array([[factors[0], 0, shift[0]], [0, factors[1], shift[1]], [0, 0, 1]], np.float64)


def translation(shift: Sequence[float]) -> np.ndarray:
    return scaling((1, 1), shift)


def mirroring(size: Sequence[float], direction: str) -> np.ndarray:
    """Flips an image of (width, height), in one of MMDetection's three directions."""
    matrix = scaling((1, 1))
    for axis in MIRRORED_AXES[direction]:
        matrix[axis, axis], matrix[axis, 2] = -1, size[axis]
    return matrix


def rotation(center: Sequence[float], degrees: float) -> np.ndarray:
    """Turns clockwise on the screen."""
    cos, sin, (x, y) = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), center
    return np.array(
        [[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y], [0, 0, 1]]
    )


def quarter_turns(size: Sequence[float], count: int) -> np.ndarray:
    """Turns an image of (width, height) clockwise, onto one that it fills."""
    matrix = np.eye(3)
    for turn in range(count):
        matrix = np.array([[0, -1, size[1 - turn % 2]], [1, 0, 0], [0, 0, 1]]) @ matrix
    return matrix


def for_opencv(matrix: np.ndarray) -> np.ndarray:
    """The same map in OpenCV's coordinates, which count from the middle of the first pixel."""
    (a, b, x), (c, d, y), last = matrix.tolist()
    return np.array([[a, b, x + (a + b - 1) / 2], [c, d, y + (c + d - 1) / 2], last])


def mapped(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Of (..., 2) points, in their own precision."""
    columns = matrix[:2].T.astype(points.dtype)
    return points @ columns[:2] + columns[2]


def is_affine(matrix: np.ndarray) -> bool:
    """Whether a homography has no perspective."""
    return matrix[2].tolist() == [0, 0, 1]


def is_mirror(matrix: np.ndarray) -> bool:
    """Whether left and right change places. After two flips they do not."""
    return bool(matrix[0, 0] * matrix[1, 1] < matrix[0, 1] * matrix[1, 0])


def is_upright(matrix: np.ndarray) -> bool:
    """Whether the map only scales, shifts and mirrors horizontally."""
    return bool(abs(matrix[0, 1]) + abs(matrix[1, 0]) < _ROUNDING * matrix[1, 1])


def keeps_boxes(matrix: np.ndarray) -> bool:
    """Whether a box maps onto a box, as under scaling, flips and quarter turns."""
    least, most = sorted(abs(matrix[0, i]) + abs(matrix[1, 1 - i]) for i in (0, 1))
    return bool(least < _ROUNDING * most)
