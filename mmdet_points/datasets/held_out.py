"""A validation split for data that has none.

An image is held out if the hash of its name is at most some bound. So one number records the split,
and an image stays on its side when others are added, removed or renumbered.
"""

import hashlib

import numpy as np

from ..errors import UserError
from .records import Annotations

SHARE, MAX_IMAGES = 0.2, 5000
_SEED = b"0"


def _hashes(annotations: Annotations) -> np.ndarray:
    # Roboflow names its altered copies of an image <name>.rf.<hash>.jpg; they belong together.
    names = (
        image.file_name.rpartition("/")[2].partition(".rf.")[0] for image in annotations.images
    )
    digests = (hashlib.blake2b(n.encode(errors="replace"), digest_size=6, key=_SEED) for n in names)
    return np.array([int(digest.hexdigest(), 16) for digest in digests], np.int64)


def choose_bound(annotations: Annotations) -> int:
    """Leaves objects on both sides."""
    hashes = np.unique(_hashes(annotations)[annotations.image_indices[~annotations.crowds]])
    if len(hashes) < 2:
        raise UserError(
            f"{annotations.path} has objects in only {len(hashes)} of its images: too few to "
            "train and to validate on."
        )
    return int(hashes[min(max(round(SHARE * len(hashes)), 1), MAX_IMAGES) - 1])


def is_held_out(annotations: Annotations, bound: int) -> np.ndarray:
    return _hashes(annotations) <= bound


def was_chosen_for(annotations: Annotations, bound: int) -> bool:
    """A bound is the hash of one of the images that it was chosen for."""
    return bool((_hashes(annotations) == bound).any())
