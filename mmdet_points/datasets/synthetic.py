"""Draws a small labelled data set: jointed figures and shapes on clutter.

Every object has a box and a contour, both taken from its pixels. Figures also have keypoints.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ..errors import UserError
from ..geometry.outlines import signed_area, trace_mask

WIDTH, HEIGHT = 320, 240
CLASSES = ("figure", "star", "ellipse", "triangle")
_LIMB_JOINTS = ("elbow", "hand", "knee", "foot")
JOINTS = (
    "head",
    "neck",
    "hip",
    *(f"{side}_{joint}" for side in ("left", "right") for joint in _LIMB_JOINTS),
)
BONES = ((0, 1), (1, 2), (1, 3), (3, 4), (2, 5), (5, 6), (1, 7), (7, 8), (2, 9), (9, 10))
_MAX_OVERLAP = 0.03  # of either object's pixels: little enough for each label to stay true


class _Object(NamedTuple):
    label: int
    mask: np.ndarray  # (HEIGHT, WIDTH), uint8
    joints: np.ndarray | None  # (K, 2), as pixel indices


def new_folder(root: str | Path, *subfolders: str) -> Path:
    root = Path(root)
    if root.exists() and any(root.iterdir()):
        raise UserError(f"{root} is not empty. Name a new folder.")
    for folder in subfolders:
        (root / folder).mkdir(parents=True)
    return root


def write_dataset(root: str | Path, train: int = 600, val: int = 60, seed: int = 0) -> None:
    """Writes `images/` and `annotations/instances_{train,val}.json`, the same for the same seed."""
    root = new_folder(root, "images", "annotations")
    categories: list[dict[str, Any]] = [dict(id=i, name=name) for i, name in enumerate(CLASSES, 1)]
    categories[0].update(keypoints=JOINTS, skeleton=[(a + 1, b + 1) for a, b in BONES])

    for split, ids in (("train", range(train)), ("val", range(train, train + val))):
        images: list[dict[str, Any]] = []
        records: list[dict[str, Any]] = []
        for index in ids:
            picture, objects = _scene(np.random.default_rng([seed, index]))
            name = f"{index:05d}.jpg"
            (root / "images" / name).write_bytes(cv2.imencode(".jpg", picture)[1].tobytes())
            images.append(dict(id=index + 1, file_name=name, width=WIDTH, height=HEIGHT))
            for found in objects:
                records.append(dict(id=len(records) + 1, image_id=index + 1, **_record(found)))
        content = dict(images=images, annotations=records, categories=categories)
        (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))


def draw_scene(seed: int) -> np.ndarray:
    return _scene(np.random.default_rng(seed))[0]


def _scene(rng: Generator) -> tuple[np.ndarray, list[_Object]]:
    picture = _clutter(rng)
    objects: list[_Object] = []
    for _ in range(rng.integers(10, 25)):
        label = int(rng.choice(len(CLASSES), p=(0.4, 0.2, 0.2, 0.2)))
        new = _figure(rng) if label == 0 else _shape(rng, label)
        if not any(_collide(new.mask, other.mask) for other in objects):
            objects.append(new)
            _paint(rng, picture, new.mask)
    noisy = picture + rng.normal(0, 4, picture.shape)
    return noisy.clip(0, 255).astype(np.uint8), objects


def _collide(first: np.ndarray, second: np.ndarray) -> bool:
    smaller = min(np.count_nonzero(first), np.count_nonzero(second))
    return bool(np.count_nonzero(first & second) > _MAX_OVERLAP * smaller)


def _clutter(rng: Generator) -> np.ndarray:
    """Soft patches of colour, crossed by lines, rings and frames that belong to no class."""
    patches = rng.integers(30, 150, (4, 5, 3), dtype=np.uint8)
    picture = cv2.resize(patches, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    for _ in range(rng.integers(8, 20)):
        start = rng.integers(0, (WIDTH, HEIGHT)).tolist()
        end = (start + rng.integers(-70, 70, 2)).tolist()
        color, thickness = rng.integers(0, 220, 3).tolist(), int(rng.integers(1, 3))
        kind = rng.integers(3)
        if kind == 0:
            cv2.circle(picture, start, int(rng.integers(3, 25)), color, thickness, cv2.LINE_AA)
        else:
            draw: Any = cv2.line if kind == 1 else cv2.rectangle
            draw(picture, start, end, color, thickness, cv2.LINE_AA)
    return picture


def _paint(rng: Generator, picture: np.ndarray, mask: np.ndarray) -> None:
    color = rng.permutation([rng.integers(190, 256), *rng.integers(40, 256, 2)])
    rows, columns = mask.nonzero()
    slope = rng.uniform(-0.4, 0.4, 2)
    shade = (rows - rows.mean()) * slope[0] + (columns - columns.mean()) * slope[1]
    picture[rows, columns] = (color + shade[:, None]).clip(0, 255)


def _heading(angle: Any) -> np.ndarray:
    """Unit vectors, at an angle from straight down towards the right of the picture."""
    return np.stack([np.sin(angle), np.cos(angle)], -1)


def _placed(rng: Generator, points: np.ndarray, margin: float) -> np.ndarray:
    """Moves points to a random place where they all lie inside the picture."""
    low, high = margin - points.min(0), (WIDTH - 1, HEIGHT - 1) - points.max(0) - margin
    return (points + rng.uniform(low, high)).round().astype(np.int32)


def _figure(rng: Generator) -> _Object:
    """It faces us, so its left limbs are on the right of the picture."""
    torso, lean = rng.uniform(18, 36), rng.uniform(-0.4, 0.4)
    neck, hip = np.zeros(2), torso * _heading(lean)
    joints = [neck - 0.5 * hip, neck, hip]
    for side in (1, -1):
        for root, length, spread in ((neck, 0.55, (0.7, 2.0)), (hip, 0.65, (0.2, 0.8))):
            upper = lean + side * rng.uniform(*spread)
            middle = root + length * torso * _heading(upper)
            lower = upper + side * rng.uniform(-0.4, 0.7)
            joints += [middle, middle + length * torso * _heading(lower)]
    placed = _placed(rng, np.array(joints), margin=0.4 * torso)
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for bone in BONES:
        thickness = round(torso * (0.7 if bone == (1, 2) else 0.36))
        start, end = placed[list(bone)].tolist()
        cv2.line(mask, start, end, 1, thickness)
    cv2.circle(mask, placed[0].tolist(), round(0.36 * torso), 1, cv2.FILLED)
    return _Object(0, mask, placed)


def _shape(rng: Generator, label: int) -> _Object:
    if CLASSES[label] == "star":
        radii = np.tile([1, rng.uniform(0.4, 0.55)], rng.integers(5, 8))
    else:
        radii = np.ones(48) if CLASSES[label] == "ellipse" else rng.uniform(0.9, 1.2, 3)
    outline = radii[:, None] * _heading(np.linspace(0, 2 * np.pi, len(radii), endpoint=False))
    outline *= rng.uniform(18, 42) * np.array([1, rng.uniform(0.6, 1)])
    turn = rng.uniform(0, 2 * np.pi)
    outline = outline @ np.stack([_heading(turn + np.pi / 2), _heading(turn)])
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    cv2.fillPoly(mask, [_placed(rng, outline, margin=1)], 1)
    return _Object(label, mask, None)


def _record(found: _Object) -> dict[str, Any]:
    polygon = max(trace_mask(found.mask), key=lambda ring: abs(signed_area(ring))).astype(int)
    record = dict(
        category_id=found.label + 1,
        bbox=cv2.boundingRect(found.mask),
        area=int(np.count_nonzero(found.mask)),
        iscrowd=0,
        segmentation=[polygon.flatten().tolist()],
    )
    if found.joints is not None:
        keypoints = [value for x, y in found.joints.tolist() for value in (x + 0.5, y + 0.5, 2)]
        record.update(keypoints=keypoints, num_keypoints=len(JOINTS))
    return record
