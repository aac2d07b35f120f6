"""Reads keypoints, and their skeleton from the categories of a COCO file."""

from typing import Any

import numpy as np

from ..geometry.landmarks import Skeleton, flip_pairs_by_name


def parse_skeleton(categories: list[dict[str, Any]]) -> Skeleton | None:
    """Beyond COCO's `keypoints` and `skeleton`, a category may hold `flip_pairs` and `sigmas`."""
    jointed = [category for category in categories if category.get("keypoints")]
    if not jointed:
        return None
    first = jointed[0]
    joints = list(map(str, first["keypoints"]))
    if any(category["keypoints"] != first["keypoints"] for category in jointed):
        names = [category["name"] for category in jointed]
        return dict(classes=names, joints=None)  # fine for boxes and masks; `joints()` refuses it
    bones = [[int(float(joint)) for joint in bone] for bone in first.get("skeleton") or []]
    base = 0 if any(0 in bone for bone in bones) else 1  # COCO counts from 1, some tools from 0
    return dict(
        classes=[str(category["name"]) for category in jointed],
        joints=joints,
        bones=[(joints[a - base], joints[b - base]) for a, b in bones],
        flip_pairs=first.get("flip_pairs", flip_pairs_by_name(joints)),
        sigmas=first.get("sigmas"),
    )


def parse_keypoints(values: Any, skeleton: Skeleton | None) -> np.ndarray | None:
    """(K, 3), or None for an object that has no joint labelled."""
    points: np.ndarray = np.array(values or [], np.float64).ravel()
    if not (points[2::3] > 0).any():
        return None
    if skeleton is None:
        raise ValueError("it has keypoints, but no category names its `keypoints`")
    expected = 3 * len(skeleton["joints"]) if skeleton["joints"] else len(points)
    if len(points) != expected:
        raise ValueError(f"its keypoints are not {expected} numbers, three for each joint")
    points = points.reshape(-1, 3)
    points[points[:, 2] == 0] = 0  # some tools write null or NaN for an unlabelled joint
    if not np.isfinite(points).all():
        raise ValueError("one of its labelled keypoints is not a finite number")
    return points
