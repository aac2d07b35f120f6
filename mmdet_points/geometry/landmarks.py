"""Extreme points, contours and keypoints are all "K points an instance".

Labels are (..., K, 3): x, y and a flag, which is 1 if the point is known, 0 if it was never
labelled and -1 if a crop has lost it. Predictions are (..., K, 2).
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .boxes import bounds, box_centers

LANDMARKS = {"bbox": "extremes", "segm": "contours", "keypoints": "keypoints"}
"""The points that each task is made of."""

CONTOUR_POINTS = 36
DEFAULT_SIGMA = 0.1  # of a joint with no published one: about that of COCO's hips

Skeleton = Mapping[str, Any]
"""Plain data, for configs and checkpoints. `classes` and `joints` are names. `bones` and
`flip_pairs` are pairs of joint names; the latter is None if unknown. `sigmas` are those of OKS."""


def mirror_order(name: str, count: int, skeleton: Skeleton | None) -> list[int] | None:
    """Which point takes each one's place in a mirrored image. None if that is not known."""
    if name == "extremes":
        return [0, 3, 2, 1]
    if name == "contours":
        return [-index % count for index in range(count)]
    if skeleton is None or skeleton["flip_pairs"] is None:
        return None
    joints, pairs = list(skeleton["joints"]), skeleton["flip_pairs"]
    partner = {**dict(map(tuple, pairs)), **{right: left for left, right in pairs}}
    return [joints.index(partner.get(joint, joint)) for joint in joints]


def sigmas_of(skeleton: Skeleton) -> list[float]:
    """One for each joint, from a list, one number for all, or none."""
    sigmas = skeleton["sigmas"] or DEFAULT_SIGMA
    return [sigmas] * len(skeleton["joints"]) if isinstance(sigmas, int | float) else list(sigmas)


def flip_pairs_by_name(joints: Sequence[str]) -> list[tuple[str, str]] | None:
    """Pairs such as left_ear and right_ear, or L_paw and R_paw. None if there are none, or if a
    side lacks its partner: the names then do not tell what a mirror does."""
    side = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
    other = {"left": "right", "right": "left", "l": "r", "r": "l"}
    by_lower = {joint.lower(): joint for joint in joints}
    mirrored = {name: side.sub(lambda match: other[match[0]], name) for name in by_lower}
    if not all(name in by_lower for name in mirrored.values()):
        return None
    for name in [name for name, partner in mirrored.items() if name == partner]:  # lhip, FL_paw
        swaps = (name[:i] + other[c] + name[i + 1 :] for i, c in enumerate(name) if c in "lr")
        mirrored[name] = next((swapped for swapped in swaps if swapped in by_lower), name)
    return [(by_lower[a], by_lower[b]) for a, b in mirrored.items() if a < b] or None


def side_midpoints(boxes: Tensor) -> Tensor:
    """(..., 4, 2): the extreme points of a rectangle."""
    x1, y1, x2, y2 = boxes.unbind(-1)
    x, y = box_centers(boxes).unbind(-1)
    return torch.stack([x, y1, x1, y, x, y2, x2, y], -1).unflatten(-1, (4, 2))


def box_of_extremes(points: Tensor) -> Tensor:
    """Each side is read from its own point, so a prediction may be inside out."""
    top, left, bottom, right = points.unbind(-2)
    return torch.stack([left[..., 0], top[..., 1], right[..., 0], bottom[..., 1]], -1)


def bounds_of_known(labels: Tensor) -> Tensor:
    """The box around the known points, which has no area if there are none."""
    points, known = labels[..., :2], labels[..., 2:] > 0
    inside = (points * known).sum(-2, keepdim=True) / known.sum(-2, keepdim=True).clamp(min=1)
    return bounds(torch.where(known, points, inside))
