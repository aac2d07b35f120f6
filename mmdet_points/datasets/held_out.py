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
"""For a checkpoint: the `bound`, and hashes by which to know the data again, of its `place` and
of some `marks`."""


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


def _place(path: object) -> int:
    return int(_hashes([str(path)])[0])


def from_checkpoint(stored: Record | None) -> Record | None:
    """As numbers alone. Release 0.1.0 stored the path itself."""
    if not stored:
        return None
    place = stored["place"] if "place" in stored else _place(stored["path"])
    return dict(bound=int(stored["bound"]), place=int(place), marks=list(map(int, stored["marks"])))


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
    return dict(bound=bound, place=_place(annotations.path.resolve()), marks=marks)


def is_held_out(annotations: Annotations, bound: int) -> np.ndarray:
    return _name_hashes(annotations) <= bound


def kept_rows(
    annotations: Annotations, side: Mapping[str, Any] | None, others: Annotations | None
) -> np.ndarray:
    """The images on one `side` of a bound, as `part` names it, that `others` does not list."""
    is_kept = np.ones(len(annotations.images), bool)
    if side:
        is_kept = is_held_out(annotations, side["bound"]) == (side["part"] == "val")
    if others:
        names = {image.file_name for image in others.images}
        is_kept &= [image.file_name not in names for image in annotations.images]
    return np.flatnonzero(is_kept)


def was_chosen_for(annotations: Annotations, record: Record) -> bool:
    """Even if the data has since moved, grown or been partly relabelled."""
    is_there = _place(annotations.path.resolve()) == record["place"]
    return is_there or bool(np.isin(record["marks"], _marks(annotations)).any())
