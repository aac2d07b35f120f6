"""An object's mask, in either of COCO's forms: polygons, or run lengths."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pycocotools.mask

from .outlines import trace_mask

MAX_COORDINATE = 1_000_000
_MAX_RLE_PIXELS = 2**32  # pycocotools counts them in 32 bits

Rle = dict[str, Any]
Mask = list[np.ndarray] | Rle


def parse_mask(segmentation: Any, image_size: tuple[int, int] | None = None) -> Mask | None:
    """Polygons become (n, 2) arrays; those that cover nothing, such as placeholders, go."""
    if isinstance(segmentation, dict):
        size, counts = list(map(int, segmentation["size"])), segmentation["counts"]
        if image_size and size != list(image_size[::-1]):
            raise ValueError(
                f"its mask is {size[1]}x{size[0]}, but its image {image_size[0]}x{image_size[1]}"
            )
        if len(size) != 2 or min(size) < 1 or math.prod(size) >= _MAX_RLE_PIXELS:
            raise ValueError(f"its mask has the size {size}")
        rle = dict(size=size, counts=counts)
        runs = _runs_of(counts) if isinstance(counts, str) else list(map(operator.index, counts))
        # pycocotools trusts them, and would leave part of the mask as it found the memory.
        if min(runs) < 0 or sum(runs) != math.prod(size):
            raise ValueError(f"its run lengths do not add up to its size {size}")
        return (
            rle if isinstance(counts, str) else _as_text(pycocotools.mask.frPyObjects(rle, *size))
        )
    polygons = segmentation or []
    if polygons and not isinstance(polygons[0], list):
        polygons = [polygons]  # VIA leaves out the outer list
    parts = [np.array(polygon, np.float64).ravel() for polygon in polygons]
    if not all(len(part) % 2 == 0 and (np.abs(part) <= MAX_COORDINATE).all() for part in parts):
        raise ValueError("its polygon is not pairs of numbers")
    rings = [part.reshape(-1, 2) for part in parts if len(part) >= 6]
    return [ring for ring in rings if np.ptp(ring, axis=0).all()] or None


def _runs_of(text: str) -> list[int]:
    """COCO's compressed form: five bits a character, each run less the one two places before."""
    runs: list[int] = []
    value = shift = 0
    for code in text.encode():
        value, shift = value | ((code - 48) & 31) << shift, shift + 5
        if shift > 35 or not 48 <= code < 112:
            raise ValueError("its run lengths are not in COCO's code")
        if not (code - 48) & 32:
            value -= (value >> (shift - 1)) << shift  # the top bit is the sign
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    if shift:
        raise ValueError("its run lengths are cut short")
    return runs


def box_of(mask: Mask) -> list[float]:
    """As (x, y, width, height)."""
    if isinstance(mask, dict):
        return pycocotools.mask.toBbox(mask).tolist()
    points = np.concatenate(mask)
    return [*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()]


def outlines_of(mask: Mask) -> list[np.ndarray]:
    if not isinstance(mask, dict):
        return mask
    # The decoded mask is column-major. Tracing its transpose spares a copy of the whole image.
    return [ring[:, ::-1] for ring in trace_mask(pycocotools.mask.decode(mask).T)]


def rle_of(mask: Mask, shape: Sequence[int]) -> Rle:
    """Polygons go to run lengths with no bitmap."""
    if isinstance(mask, dict):
        return mask
    parts = pycocotools.mask.frPyObjects([part.ravel().tolist() for part in mask], *shape)
    return _as_text(pycocotools.mask.merge(parts))


def _as_text(rle: Rle) -> Rle:
    return dict(size=list(map(int, rle["size"])), counts=rle["counts"].decode())
