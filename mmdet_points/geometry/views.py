"""The one affine map of an image, from the original to the network's input, and the way back.

It is kept in MMDetection's `homography_matrix`, which its `Resize`, `RandomFlip`, `RandomCrop` and
`Rotate` compose, as our transforms do. `Pad` adds to the right and the bottom, and moves nothing.
"""

import math
from collections.abc import Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .affine import mirroring, scaling, translation
from .boxes import bounds, box_corners, box_ring

META_KEYS = ("homography_matrix", "border", "is_warped")
"""What a sample must carry for `matrix_of`, beyond what MMDetection packs."""


def matrix_of(meta: Mapping[str, Any]) -> np.ndarray:
    """From the original image to the output of the transforms that recorded `meta`."""
    if (matrix := meta.get("homography_matrix")) is None:  # `PackDetInputs` leaves it out
        matrix = scaling(meta.get("scale_factor", (1, 1)))
        if meta.get("flip"):
            matrix = matrix @ mirroring(meta["ori_shape"][1::-1], meta["flip_direction"])
    elif meta.get("is_warped"):
        return matrix
    # `RandomCenterCropPad` states its shift only as a border, where a warp composes it too.
    border = meta.get("border")
    return matrix if border is None else translation((border[2], border[0])) @ matrix


def compose(results: MutableMapping[str, Any], matrix: np.ndarray) -> None:
    """Records that a transform has moved the pixels by `matrix`."""
    results.update(homography_matrix=matrix @ matrix_of(results), is_warped=True)


class View(NamedTuple):
    """Where an image lies in the network's padded input. Pairs are (x, y).

    It holds plain numbers, so that an exporter traces only the arithmetic on the points.
    """

    size: tuple[float, ...]  # of the image
    linear: tuple[float, ...]  # the (2, 2) part of the map, by rows
    shift: tuple[float, ...]

    @classmethod
    def of(cls, meta: Mapping[str, Any], rescale: bool = True) -> "View":
        """As the transforms record it. Without `rescale`, their output is the image."""
        left, top = meta.get("pad_origin", (0, 0))
        if not rescale:
            return cls(meta["img_shape"][1::-1], (1, 0, 0, 1), (left, top))
        (a, b, x), (c, d, y), _ = matrix_of(meta).tolist()
        return cls(meta["ori_shape"][1::-1], (a, b, c, d), (x + left, y + top))

    @property
    def matrix(self) -> np.ndarray:
        (a, b, c, d), (x, y) = self.linear, self.shift
        return np.array([[a, b, x], [c, d, y], [0, 0, 1]], np.float64)

    @property
    def linear_inverse(self) -> np.ndarray:
        """(2, 2): how `to_image` turns and mirrors, which is all that `Task.reordered` reads."""
        return np.linalg.inv(np.reshape(self.linear, (2, 2)))

    @property
    def is_turned(self) -> bool:
        return any(self.linear[1:3])

    @property
    def scale(self) -> tuple[float, ...]:
        """Of each of the image's axes."""
        return math.hypot(*self.linear[::2]), math.hypot(*self.linear[1::2])

    @property
    def mirrored_axes(self) -> tuple[int, ...]:
        """A turned view that is a mirror image counts as mirrored horizontally before the turn."""
        a, b, c, d = self.linear
        if self.is_turned:
            return (0,) if a * d < b * c else ()
        return tuple(axis for axis, factor in enumerate((a, d)) if factor < 0)

    @property
    def origin(self) -> tuple[float, ...]:
        """The top-left corner of the box that the image takes up in the input."""
        (a, b, c, d), (width, height) = self.linear, self.size
        return (
            self.shift[0] + min(a, 0) * width + min(b, 0) * height,
            self.shift[1] + min(c, 0) * width + min(d, 0) * height,
        )

    def to_image(self, points: Tensor) -> Tensor:
        a, b, c, d = self.linear
        x, y = points[..., 0] - self.shift[0], points[..., 1] - self.shift[1]
        if self.is_turned:
            return torch.stack([d * x - b * y, a * y - c * x], -1) / (a * d - b * c)
        return torch.stack([x / a, y / d], -1)

    def boxes_to_image(self, boxes: Tensor) -> Tensor:
        """A box that is inside out stays so. A turned box gives the box around it."""
        if self.is_turned:
            around = bounds(self.to_image(box_ring(boxes)))
            is_inside_out = (boxes[..., :2] > boxes[..., 2:]).any(-1, keepdim=True)
            return torch.where(is_inside_out, around.roll(2, -1), around)
        corners = self.to_image(box_corners(boxes))
        for axis in self.mirrored_axes:
            corners[..., axis] = corners[..., axis].flip(-1)
        return corners.flatten(-2)
