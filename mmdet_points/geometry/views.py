"""Takes points from the view that a network saw back to the original image."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

MIRRORED_AXES = {"horizontal": (0,), "vertical": (1,), "diagonal": (0, 1)}


class View(NamedTuple):
    """An image that was scaled, perhaps mirrored, and then laid on a canvas. Pairs are (x, y)."""

    size: tuple[float, ...]  # of the image
    scale: tuple[float, ...]
    mirrored_axes: tuple[int, ...]
    origin: tuple[float, ...]  # where its top-left corner lies on the canvas

    @classmethod
    def of(cls, meta: Mapping[str, Any], rescale: bool = True) -> "View":
        """As mmdet's transforms record it. Without `rescale`, their output is the image."""
        x, y = meta.get("pad_origin", (0, 0))
        if not rescale:
            return cls(meta["img_shape"][1::-1], (1, 1), (), (x, y))
        top, _, left, _ = map(float, meta.get("border", (0, 0, 0, 0)))
        return cls(
            meta["ori_shape"][1::-1],
            tuple(map(float, meta.get("scale_factor", (1, 1)))),
            MIRRORED_AXES[meta["flip_direction"]] if meta.get("flip") else (),
            (x + left, y + top),
        )

    def to_image(self, points: Tensor) -> Tensor:
        axes = [(points[..., axis] - self.origin[axis]) / self.scale[axis] for axis in (0, 1)]
        for axis in self.mirrored_axes:
            axes[axis] = self.size[axis] - axes[axis]
        return torch.stack(axes, -1)

    def boxes_to_image(self, boxes: Tensor) -> Tensor:
        """A box that is inside out stays so."""
        corners = self.to_image(boxes.unflatten(-1, (2, 2)))
        for axis in self.mirrored_axes:
            corners[..., axis] = corners[..., axis].flip(-1)
        return corners.flatten(-2)
