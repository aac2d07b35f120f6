"""Decodes images of any depth and number of channels into 8-bit BGR."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from ..errors import UserError
from ..stack.files import written_whole
from ..stack.outputs import own_output
from .image_cache import ImageCache, ImageKey

WRITTEN_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FLAGS = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH


def read_image(
    path: str | Path, size: tuple[int, int] | None = None, bit_depth: int | None = None
) -> np.ndarray:
    """As it is displayed; or as it is stored, if only that has the labelled width and height."""
    return as_bytes(_decoded(path, size), path, bit_depth)


def _decoded(path: str | Path, size: tuple[int, int] | None = None) -> np.ndarray:
    try:
        encoded = np.fromfile(path, np.uint8)
        image = cv2.imdecode(encoded, _FLAGS)
        if image is not None and size is not None and image.shape[1::-1] != size:
            image = cv2.imdecode(encoded, _FLAGS | cv2.IMREAD_IGNORE_ORIENTATION)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    except cv2.error:
        image = None
    if image is None:
        raise UserError(f"{path} is not an image that OpenCV can decode.")
    return image


def write_image(path: Path, image: np.ndarray, in_work_dir: bool = False) -> None:
    """Replaces only a picture of ours. Those `in_work_dir` are ours by their place."""
    require_image_name(path)
    with (written_whole if in_work_dir else own_output)(path) as file:
        file.write_bytes(cv2.imencode(path.suffix, image)[1].data)


def require_image_name(path: Path) -> None:
    if path.suffix.lower() not in WRITTEN_SUFFIXES:
        raise UserError(f"{path} does not end as the name of an image does, such as in .jpg.")


def as_bytes(image: np.ndarray, source: object, bit_depth: int | None = None) -> np.ndarray:
    """Without a `bit_depth`, an image of 16 bits is judged by itself."""
    if image.dtype == np.uint8:
        return image
    if image.dtype != np.uint16:
        raise UserError(f"{source} has {image.dtype} pixels; convert it to 8 or 16 bits.")
    return (image >> ((bit_depth or _bits_used(image)) - 8)).clip(max=255).astype(np.uint8)


def as_bgr(array: np.ndarray, bit_depth: int | None = None) -> np.ndarray:
    """Makes 8-bit BGR of a grey, BGR or BGRA array of 8 or 16 bits."""
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise UserError(f"An image array is (height, width, 3), as BGR, not {array.shape}.")
    # An opaque alpha channel would count as using all 16 bits.
    colors = as_bytes(pixels[..., :3], "An array", bit_depth)
    # It is copied, since a camera's loop may fill the same array again while this one waits.
    return np.broadcast_to(colors, (*pixels.shape[:2], 3)).copy()


def _bits_used(image: np.ndarray) -> int:
    """Cameras put 10, 12 or 14 bits into 16. A few hot pixels do not count."""
    bits = max(int(np.quantile(image, 0.9999, method="lower")).bit_length(), 8)
    return bits + bits % 2


def bit_depth_of(paths: Iterable[str | Path]) -> int | None:
    """The bits that those of 16 bits use between them, if there are any."""
    depths = []
    for path in paths:
        with contextlib.suppress(UserError):  # the check of all images reports it
            image = _decoded(path)
            depths += [_bits_used(image)] if image.dtype == np.uint16 else []
    return max(depths, default=None)


@TRANSFORMS.register_module()
class LoadAnyImage(BaseTransform):
    """`LoadImageFromFile`, by `read_image`. Its data set may give it a `cache`."""

    cache = ImageCache()

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        size = (results["width"], results["height"]) if "width" in results else None
        decode = partial(read_image, results["img_path"], size, results.get("bit_depth"))
        image = self.cache.get(ImageKey.of(results), decode) if size else decode()
        return dict(results, img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])


def with_our_loader(pipeline: Sequence[Any]) -> list[Any]:
    """Configs name MMDetection's loader, which its own inferencer looks for."""
    plain = dict(type="LoadImageFromFile"), dict(type="LoadImageFromFile", backend_args=None)
    return [LoadAnyImage() if step in plain else step for step in pipeline]
