"""Keeps a small data set decoded, in one block of memory that all of a loader's workers share."""

import math
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import Arena
from typing import Any, NamedTuple

import numpy as np

_LEAST_SHARE = 0.25  # Keeping less of a set than this would save too little to be worth the memory.


class ImageKey(NamedTuple):
    path: str
    height: int
    width: int

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "ImageKey":
        return cls(record["img_path"], record["height"], record["width"])

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3

    @property
    def slot_bytes(self) -> int:
        """The pixels, and one byte that says whether they have been written."""
        return math.prod(self.shape) + 1


class ImageCache:
    """Reserves a slot for each of the first images that fit in `max_bytes`, if a quarter do.

    Whichever process first reads an image fills its slot. That needs no lock: two that do so at
    once write the same bytes, and mark the slot only afterwards.
    """

    def __init__(self, images: Iterable[ImageKey] = (), max_bytes: int = 0) -> None:
        self._starts, self.nbytes = _slots(images, max_bytes)
        self._memory = _shared_memory(self.nbytes) if self.nbytes else None

    def get(self, image: ImageKey, decode: Callable[[], np.ndarray]) -> np.ndarray:
        """The caller owns the result, so a transform may change it in place."""
        if self._memory is None or image not in self._starts:
            return decode()
        slot = np.frombuffer(self._memory.buffer, np.uint8, image.slot_bytes, self._starts[image])
        kept = slot[:-1].reshape(image.shape)
        if slot[-1]:
            return kept.copy()
        pixels = decode()
        if pixels.shape == image.shape:
            kept[:] = pixels
            slot[-1] = True
        return pixels

    def __deepcopy__(self, memo: dict[int, Any]) -> "ImageCache":
        """The Runner copies a data set that it is given. Both can share what has been kept."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Only a process that is being started can inherit the memory. Other pickles keep none."""
        return vars(self if get_spawning_popen() else ImageCache())


def _slots(images: Iterable[ImageKey], max_bytes: int) -> tuple[dict[ImageKey, int], int]:
    """Where each slot starts, and where the last one ends."""
    starts, end, total = {}, 0, 0
    for image in images:
        if image in starts:
            continue
        total += image.slot_bytes
        if total * _LEAST_SHARE > max_bytes:
            return {}, 0
        if end + image.slot_bytes <= max_bytes:
            starts[image], end = end, end + image.slot_bytes
    return starts, end


def _shared_memory(size: int) -> Arena:
    """Zeros that take no room until they are written, and vanish with their last process."""
    if sys.platform != "linux" or not hasattr(os, "memfd_create"):
        return Arena(size)
    # An `Arena` would choose /dev/shm, which is small in a container, and which batches need.
    descriptor = os.memfd_create("decoded images")
    os.ftruncate(descriptor, size)
    memory = Arena(size, descriptor)
    weakref.finalize(memory, os.close, descriptor)
    return memory
