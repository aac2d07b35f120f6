"""Turns what a user names into a stream of images."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from ..datasets.images import checked_image
from ..datasets.pixels import as_bgr
from ..errors import UserError
from ..stack.files import absolute
from ..visualization.paths import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_video

Input = str | os.PathLike[str] | np.ndarray


class Frame(NamedTuple):
    """An image, or a frame of a video. A file is decoded only when `load` is called."""

    source: Path | int  # its file, or for an array its place among the inputs
    pixels: np.ndarray | None = None
    number: int | None = None  # within a video
    rate: float = 0  # the video's frames a second
    problem: str | None = None

    def load(self, bit_depth: int | None = None) -> np.ndarray:
        if self.problem:
            raise UserError(self.problem)
        if self.pixels is not None:
            return self.pixels
        return checked_image(Path(str(self.source)), bit_depth)


class LoadInput(BaseTransform):
    """Reads a file or an array as `Inferencer` does, for mmdet's `inference_detector`.

    A pipeline holds it already built. Given an array, that function sets the `type` of the first
    step for good, and so would turn a config of this step into one of an 8-bit array's loader.
    """

    def __init__(self, bit_depth: int | None) -> None:
        self.bit_depth = bit_depth

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if "img" in results:
            image = as_bgr(results["img"], self.bit_depth)
        else:
            image = checked_image(Path(results["img_path"]), self.bit_depth)
        shape = image.shape[:2]
        return {"img_path": None, **results, "img": image, "img_shape": shape, "ori_shape": shape}


def expand(inputs: Input | Iterable[Input]) -> Iterator[Path | np.ndarray]:
    """Folders and patterns become their images and videos."""
    is_image = isinstance(inputs, np.ndarray) and inputs.ndim < 4
    for given in [inputs] if is_image or isinstance(inputs, str | os.PathLike) else inputs:
        if isinstance(given, np.ndarray):
            yield given
        elif isinstance(given, str | os.PathLike):
            yield from _files(absolute(Path(given).expanduser()))
        else:
            raise UserError(f"An input is a path or a BGR array, not a {type(given).__name__}.")


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    found = [
        file for match in matches for file in (match.rglob("*") if match.is_dir() else [match])
    ]
    shown = [file for file in found if not file.name.startswith(".")]
    media = [file for file in shown if file.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES]
    return sorted(media) or [path]  # which is then reported


def frame_count(source: Path | np.ndarray) -> int:
    """As the file states it, which may be a guess."""
    if not is_video(source):
        return 1
    return max(int(cv2.VideoCapture(str(source)).get(cv2.CAP_PROP_FRAME_COUNT)), 1)


def frames(sources: Iterable[Path | np.ndarray], bit_depth: int | None) -> Iterator[Frame]:
    for index, source in enumerate(sources):
        if isinstance(source, np.ndarray):
            yield Frame(index, as_bgr(source, bit_depth))
        elif not source.is_file():
            yield Frame(source, problem=f"There is no image or video at {source}.")
        elif is_video(source):
            yield from _video_frames(source)
        else:
            yield Frame(source)


def _video_frames(path: Path) -> Iterator[Frame]:
    video, number = cv2.VideoCapture(str(path)), 0
    try:
        while (pixels := video.read()[1]) is not None:
            yield Frame(path, pixels, number, video.get(cv2.CAP_PROP_FPS) or 25)
            number += 1
        stated = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
    finally:
        video.release()
    if number < max(0.9 * stated, 1):  # some containers only estimate it
        yield Frame(path, problem=f"{path} cannot be decoded beyond its first {number} frames.")
