"""Draws a small data set of street scenes, as shaded blocks on a road, in KITTI's layout."""

from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator

from ..geometry.boxes import bounds, clamp_to, pairwise_iou
from ..geometry.cameras import FRONT, cuboid_corners, project, wrapped
from .synthetic import new_folder

WIDTH, HEIGHT = 640, 192
CAMERA = np.array([[370.0, 0, 315, 23], [0, 370, 84, -0.1], [0, 0, 1, 0.003]])
_CAMERA_HEIGHT = 1.65
_DIMENSIONS = dict(Pedestrian=(1.75, 0.65, 0.85), Car=(1.5, 1.6, 3.9), Cyclist=(1.7, 0.6, 1.8))
# Each face's corners, and its brightness: the front is the brightest, so that heading shows.
_FACES = {FRONT: 1.0, (1, 2, 6, 5): 0.7, (2, 3, 7, 6): 0.3, (3, 0, 4, 7): 0.5, (4, 5, 6, 7): 0.85}


def write_scenes(root: str | Path, train: int = 600, val: int = 60, seed: int = 0) -> None:
    """Writes `training/{image_2,label_2,calib}` and `ImageSets`, the same for the same seed."""
    root = new_folder(
        root, "ImageSets", *(f"training/{n}" for n in ("image_2", "label_2", "calib"))
    )
    names = [f"{index:06d}" for index in range(train + val)]
    for split, listed in dict(train=names[:train], val=names[train:]).items():
        (root / "ImageSets" / f"{split}.txt").write_text("".join(f"{name}\n" for name in listed))
    for index, name in enumerate(names):
        picture, lines = _scene(np.random.default_rng([seed, index]))
        (root / f"training/image_2/{name}.png").write_bytes(cv2.imencode(".png", picture)[1].data)
        (root / f"training/label_2/{name}.txt").write_text("".join(lines))
        (root / f"training/calib/{name}.txt").write_text(f"P2: {' '.join(map(str, CAMERA.flat))}\n")


def _scene(rng: Generator) -> tuple[np.ndarray, list[str]]:
    patches = rng.integers(40, 110, (3, 8, 3), dtype=np.uint8)
    picture = cv2.resize(patches, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    picture[: int(CAMERA[1, 2])] += np.array([120, 90, 60], np.uint8)  # the sky
    taken, lines = torch.zeros(1, 4).double(), []
    for depth in np.sort(rng.uniform(7, 22, rng.integers(6, 12)))[::-1]:
        name = str(rng.choice(list(_DIMENSIONS), p=(0.25, 0.5, 0.25)))
        place = (rng.uniform(-0.75, 0.75) * depth, _CAMERA_HEIGHT, depth)
        dimensions = _DIMENSIONS[name] * rng.uniform(0.95, 1.05, 3)
        cuboid = torch.tensor([*dimensions, *place, rng.uniform(-np.pi, np.pi)]).round(decimals=2)
        corners = cuboid_corners(cuboid)
        pixels = project(corners, torch.from_numpy(CAMERA))
        box = bounds(pixels)
        visible = clamp_to(box, WIDTH - 1, HEIGHT - 1)
        if pairwise_iou(visible[None], taken).max() > 0.05:
            continue
        taken = torch.cat([taken, visible[None]])
        _paint(rng, picture, corners.numpy(), pixels.numpy())
        truncation = 1 - pairwise_iou(visible[None], box[None]).item()
        alpha = wrapped(cuboid[6] - torch.atan2(cuboid[3], cuboid[5]))
        numbers = " ".join(f"{value:.2f}" for value in (alpha, *visible, *cuboid))
        lines.append(f"{name} {truncation:.2f} 0 {numbers}\n")
    return (picture + rng.normal(0, 3, picture.shape)).clip(0, 255).astype(np.uint8), lines


def _paint(rng: Generator, picture: np.ndarray, corners: np.ndarray, pixels: np.ndarray) -> None:
    color = rng.permutation([255, *rng.integers(60, 256, 2)])
    for face, brightness in _FACES.items():
        middle = corners[list(face)].mean(0)
        if (middle - corners.mean(0)) @ middle < 0:  # it is turned to the camera
            outline = (16 * (pixels[list(face)] - 0.5)).round().astype(np.int32)
            cv2.fillConvexPoly(picture, outline, (color * brightness).tolist(), cv2.LINE_AA, 4)
