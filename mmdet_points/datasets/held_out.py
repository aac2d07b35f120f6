"""A validation split for data that has none.

An image is held out if the hash of its name is at most some bound. So one number records the split,
and an image stays on its side when others are added, removed or renumbered.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import UserError
from .records import Annotations

SHARE, MAX_IMAGES = 0.2, 5000
_SEED, _MARKS = b"0", 16

Record = Mapping[str, Any]
"""For a checkpoint: the `bound`, and the `path` and some `marks` by which to know the data
again."""


def _hashes(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(t.encode(errors="replace"), digest_size=6, key=_SEED) for t in texts)
    return np.array([int(digest.hexdigest(), 16) for digest in digests], np.int64)


def _name_hashes(annotations: Annotations) -> np.ndarray:
    # Roboflow names its altered copies of an image <name>.rf.<hash>.jpg; they belong together.
    return _hashes(image.file_name.partition(".rf.")[0] for image in annotations.images)


def _marks(annotations: Annotations) -> np.ndarray:
    """One for each image's first object. Names alone would not do: many sets have a 0001.jpg."""
    images, firsts = np.unique(annotations.image_indices, return_index=True)
    pairs = zip(images.tolist(), annotations.xywh[firsts].round().tolist(), strict=True)
    return _hashes(f"{annotations.images[image].file_name}{box}" for image, box in pairs)


def choose(annotations: Annotations) -> Record:
    """Leaves objects on both sides."""
    hashes = np.unique(_name_hashes(annotations)[annotations.image_indices[~annotations.crowds]])
    if len(hashes) < 2:
        raise UserError(
            f"{annotations.path} has objects in only {len(hashes)} of its images: too few to "
            "train and to validate on."
        )
    bound = int(hashes[min(max(round(SHARE * len(hashes)), 1), MAX_IMAGES) - 1])
    marks = np.sort(_marks(annotations))[:_MARKS].tolist()
    return dict(bound=bound, path=str(annotations.path.resolve()), marks=marks)


def is_held_out(annotations: Annotations, bound: int) -> np.ndarray:
    return _name_hashes(annotations) <= bound


def was_chosen_for(annotations: Annotations, record: Record) -> bool:
    """Even if the data has since moved, grown or been partly relabelled."""
    is_there = str(annotations.path.resolve()) == record["path"]
    return is_there or bool(np.isin(record["marks"], _marks(annotations)).any())
