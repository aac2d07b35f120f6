"""Finds each listed image's file and checks it before a run starts, mostly without decoding it."""

import os
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

import numpy as np
import PIL.Image
from PIL.ExifTags import Base
from rich.console import Console
from rich.progress import track

from ..errors import UserError
from .pixels import read_image
from .problems import Problems
from .records import Image

MAX_PIXELS, MAX_SIDE = 80_000_000, 32_000  # the latter is as far as OpenCV warps
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_JPEG_END = b"\xff\xd9"
_UNREADABLE = (OSError, ValueError, SyntaxError, UserError)
_CHUNK = 256
_UNUSABLE = "images cannot be used, and are left out with their objects"


class ImageFile(NamedTuple):
    path: str
    size: tuple[int, int]  # the width and height that its labels refer to


class Folder:
    """Looks up names that were written on another machine: below other folders, with escapes, or
    on a file system that ignores case or composes accents."""

    def __init__(self, path: Path) -> None:
        self.path, self._listing = str(path), cache(self._list)

    @staticmethod
    def _list(folder: str) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            names.setdefault(_folded(name), []).append(name)
        return names

    def find(self, name: str) -> tuple[str, int] | None:
        """The file, and how many of the name's leading folders had to go."""
        parts = name.split("/")
        paths = [os.path.join(self.path, "/".join(parts[start:])) for start in range(len(parts))]
        for dropped, path in enumerate(paths):
            if os.path.isfile(path):
                return path, dropped
        for dropped, path in enumerate(paths):
            folder, base = os.path.split(path)
            if len(similar := self._listing(folder).get(_folded(base), [])) == 1:
                return os.path.join(folder, similar[0]), dropped
        return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", unquote(name)).casefold()


def checked_images(images: Sequence[Image], path: Path) -> list[ImageFile | None]:
    """None for each that cannot be used. Those are reported, and refused if they are many."""
    folder = Folder(path)
    chunks = [images[start : start + _CHUNK] for start in range(0, len(images), _CHUNK)]
    with ThreadPoolExecutor(8) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's, on large images and odd EXIF data
        checked = pool.map(lambda chunk: [_checked(image, folder) for image in chunk], chunks)
        console, is_quick = Console(stderr=True), len(chunks) < 8
        shown = track(checked, "Checking images", len(chunks), console=console, disable=is_quick)
        results = [result for chunk in shown for result in chunk]

    pairs = zip(images, results, strict=True)
    names = {
        (found.path, image.file_name) for image, found in pairs if isinstance(found, ImageFile)
    }
    claims = Counter(found_path for found_path, _ in names)
    for index, found in enumerate(results):
        if isinstance(found, ImageFile) and claims[found.path] > 1:
            results[index] = f"is one of several names that would lead to {found.path}"
    problems = Problems(path)
    pairs = zip(images, results, strict=True)
    problems.add(
        _UNUSABLE, (f"{i.file_name} {cause}" for i, cause in pairs if isinstance(cause, str))
    )
    problems.require_few(len(images), _UNUSABLE)
    problems.report()
    return [None if isinstance(result, str) else result for result in results]


def _checked(image: Image, folder: Folder) -> ImageFile | str:
    try:
        if (found := folder.find(image.file_name)) is None:
            return "is missing"
        displayed, stored = _sizes(found[0])
    except _UNREADABLE as error:
        return f"cannot be read: {error}"
    if image.size not in (None, displayed, stored):
        return "is {}x{}, but annotated as {}x{}".format(*displayed, *image.size or ())
    return ImageFile(found[0], image.size or displayed)


@contextmanager
def _opened(path: str | Path) -> Iterator[tuple[PIL.Image.Image, BinaryIO]]:
    """Reads only its header, and refuses it beyond our limits."""
    too_large = f"it has over {MAX_PIXELS // 10**6} megapixels, or a side of over {MAX_SIDE}"
    with open(path, "rb") as file:
        try:
            opened = PIL.Image.open(file)
        except PIL.Image.DecompressionBombError:
            raise ValueError(too_large) from None
        except PIL.UnidentifiedImageError:
            raise ValueError("it is not an image") from None
        if opened.width * opened.height > MAX_PIXELS or max(opened.size) > MAX_SIDE:
            raise ValueError(too_large)
        yield opened, file


def checked_image(path: Path, bit_depth: int | None = None) -> np.ndarray:
    """Decodes it, if it is whole and within our limits."""
    try:
        _sizes(path)
    except _UNREADABLE as error:
        raise UserError(f"{path} cannot be read: {error}.") from error
    return read_image(path, bit_depth=bit_depth)


def _sizes(path: str | Path) -> tuple[tuple[int, int], tuple[int, int]]:
    """The width and height of a whole image, as displayed and as stored."""
    with _opened(path) as (opened, file):
        # The base class's method: PNG's own decodes the whole image in search of EXIF data.
        is_turned = PIL.Image.Image.getexif(opened).get(Base.Orientation) in _QUARTER_TURNS
        if opened.format == "PNG":
            opened.verify()  # its checksums
        file.seek(-2, os.SEEK_END)
        if opened.format == "PNG" or (
            opened.format in ("JPEG", "MPO") and file.read() == _JPEG_END
        ):
            return (opened.size[::-1] if is_turned else opened.size), opened.size
        opened.load()  # it raises if the file is cut short, which OpenCV may not
    height, width = read_image(path).shape[:2]
    return (width, height), opened.size
