"""Finding, reading and checking data."""

from .annotations import Annotations, read_annotations
from .dataset import PointCocoDataset
from .layout import Split, find_split
from .transforms import FlipAndScaleViews, LoadLandmarks

__all__ = [
    "Annotations",
    "FlipAndScaleViews",
    "LoadLandmarks",
    "PointCocoDataset",
    "Split",
    "find_split",
    "read_annotations",
]
