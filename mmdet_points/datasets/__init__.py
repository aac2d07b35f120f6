"""Finding, reading and checking data. Importing this registers the data set and the transforms."""

from . import batches, cutout, transforms, warps
from .annotations import forget_annotations, read_annotations
from .dataset import PointCocoDataset
from .layout import Split, find_split
from .records import Annotations

__all__ = [
    "Annotations",
    "PointCocoDataset",
    "Split",
    "batches",
    "cutout",
    "find_split",
    "forget_annotations",
    "read_annotations",
    "transforms",
    "warps",
]
