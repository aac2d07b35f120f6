"""Takes points from the resized and flipped view that a network saw back to the original image."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

MIRRORED_AXES = {"horizontal": (0,), "vertical": (1,), "diagonal": (0, 1)}


def clip_to_view(points: Tensor, meta: Mapping[str, Any]) -> Tensor:
    height, width = meta["img_shape"][:2]
    return torch.stack([points[..., 0].clamp(0, width), points[..., 1].clamp(0, height)], -1)


def to_original(points: Tensor, meta: Mapping[str, Any]) -> Tensor:
    """Undoes a resize and then a flip, as mmdet's transforms record them in `meta`."""
    scale = meta.get("scale_factor", (1, 1))
    original_size = meta["ori_shape"][1::-1]
    axes = [points[..., axis] / float(scale[axis]) for axis in (0, 1)]
    if meta.get("flip"):
        for axis in MIRRORED_AXES[meta["flip_direction"]]:
            axes[axis] = original_size[axis] - axes[axis]
    return torch.stack(axes, -1)
