"""Checks image files against their annotations before a run starts, from their headers alone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import PIL.Image
from PIL.ExifTags import Base

from ..errors import UserError
from .records import Image

_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


def checked_sizes(images: Sequence[Image], folder: Path) -> list[tuple[int, int]]:
    """Each image's width and height as it is displayed, which is how OpenCV loads it."""
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda image: _size_or_problem(image, folder), images))
    problems = [result for result in results if isinstance(result, str)]
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems[:10])
        raise UserError(
            f"{len(problems)} of {len(images)} images in {folder} are unusable:{listed}"
        )
    return [result for result in results if not isinstance(result, str)]


def _size_or_problem(image: Image, folder: Path) -> tuple[int, int] | str:
    try:
        with PIL.Image.open(folder / image.file_name) as opened:
            # The base class's method: PNG's own decodes the whole image in search of EXIF data.
            is_turned = PIL.Image.Image.getexif(opened).get(Base.Orientation) in _QUARTER_TURNS
            size = (opened.height, opened.width) if is_turned else opened.size
    except FileNotFoundError:
        return f"{image.file_name} is missing"
    except (OSError, ValueError, PIL.Image.DecompressionBombError) as error:
        return f"{image.file_name} cannot be read: {error}"
    if image.size not in (None, size):
        return "{} is {}x{}, but annotated as {}x{}".format(
            image.file_name, *size, *image.size or ()
        )
    return size
