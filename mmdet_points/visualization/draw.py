import colorsys
import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from ..geometry.cameras import EDGES, FRONT, cuboid_corners, project
from ..geometry.landmarks import Skeleton

_MIN_SIDE = 640  # smaller images are enlarged, or labels would cover their objects
_NEAREST = 0.1  # metres
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def class_colour(label: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep any number of hues apart."""
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb((0.55 + 0.618 * label) % 1, 0.75, 1))


def draw_detections(
    image: np.ndarray,
    detections: InstanceData,
    classes: Sequence[str],
    skeleton: Skeleton | None = None,
    min_score: float = 0.3,
    camera: np.ndarray | None = None,
) -> np.ndarray:
    """A copy of a BGR image with boxes, labels and whatever points the model gives.

    With the image's `camera`, 3D boxes take the place of 2D ones.
    """
    zoom = math.ceil(_MIN_SIDE / max(image.shape[:2]))
    picture = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    line = max(round(max(picture.shape[:2]) / _MIN_SIDE), 1)
    shown = detections[detections.scores >= min_score].cpu()
    for index in shown.scores.argsort().tolist():  # the best on top
        label = int(shown.labels[index])
        colour = class_colour(label)
        pixels = {
            name: (values[index] * zoom).round().int().numpy()
            for name, values in shown.items()
            if name == "bboxes" or values.ndim == 3
        }
        if "contours" in pixels:
            _fill(picture, pixels["contours"], colour, line)
        x1, y1, x2, y2 = pixels["bboxes"].tolist()
        if camera is not None and "cuboids" in shown:
            _wireframe(picture, shown.cuboids[index], camera * [[zoom], [zoom], [1]], colour, line)
        else:
            cv2.rectangle(picture, (x1, y1), (x2, y2), colour, line, cv2.LINE_AA)
        _write(picture, f"{classes[label]} {shown.scores[index]:.2f}", x1, y1, colour, line)
        if "keypoints" in pixels and skeleton and classes[label] in skeleton["classes"]:
            joints = dict(zip(skeleton["joints"], pixels["keypoints"].tolist(), strict=True))
            for start, end in skeleton["bones"]:
                cv2.line(picture, joints[start], joints[end], (0, 0, 0), 2 * line, cv2.LINE_AA)
            _dots(picture, pixels["keypoints"], (255, 255, 255), line)
        if pixels.keys() <= {"bboxes", "points", "extremes"}:  # beside masks they would be clutter
            _dots(picture, pixels.get("points", pixels.get("extremes", ())), colour, line)
    return picture


def _dots(picture: np.ndarray, points: Any, colour: tuple[int, ...], line: int) -> None:
    for point in np.asarray(points).tolist():
        cv2.circle(picture, point, 4 * line, (0, 0, 0), cv2.FILLED, cv2.LINE_AA)
        cv2.circle(picture, point, 3 * line, colour, cv2.FILLED, cv2.LINE_AA)


def _wireframe(
    picture: np.ndarray, cuboid: Tensor, camera: np.ndarray, colour: tuple[int, ...], line: int
) -> None:
    """Its front face is crossed. An edge that reaches behind the camera is cut off before it."""
    edges = cuboid_corners(cuboid)[torch.tensor([*EDGES, FRONT[::2], FRONT[1::2]])]  # (14, 2, 3)
    edges = edges[edges[..., 2].amax(1) > _NEAREST]
    depths, others = edges[..., 2:], edges.flip(1)
    share = ((_NEAREST - depths) / (others[..., 2:] - depths)).where(
        depths < _NEAREST, torch.zeros(())
    )
    ends = project(edges.lerp(others, share), edges.new_tensor(camera))
    for start, end in ends.clamp(-1e6, 1e6).round().int().tolist():
        cv2.line(picture, start, end, colour, line, cv2.LINE_AA)


def _fill(picture: np.ndarray, contour: np.ndarray, colour: tuple[int, ...], line: int) -> None:
    x, y, width, height = cv2.boundingRect(contour)
    patch = picture[y : y + height, x : x + width]
    filled = cv2.fillPoly(patch.copy(), [contour], colour, offset=(-x, -y))
    patch[:] = cv2.addWeighted(patch, 0.6, filled, 0.4, 0)
    cv2.polylines(picture, [contour], True, colour, 2 * line, cv2.LINE_AA)


def _write(
    picture: np.ndarray, text: str, x: int, y: int, colour: tuple[int, ...], line: int
) -> None:
    """A label above (x, y), moved into the picture if need be."""
    scale = 0.42 * line
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, line)
    x, y = max(min(x, picture.shape[1] - width), 0), max(y, height + descent)
    cv2.rectangle(picture, (x, y - height - descent), (x + width, y), colour, cv2.FILLED)
    cv2.putText(picture, text, (x, y - descent), _FONT, scale, (0, 0, 0), line, cv2.LINE_AA)
