from .base import BACKGROUND, IGNORED, BatchedAssigner, Candidates
from .center_bin import CenterBinAssigner
from .iou import BatchedIoUAssigner

__all__ = [
    "BACKGROUND",
    "IGNORED",
    "BatchedAssigner",
    "BatchedIoUAssigner",
    "Candidates",
    "CenterBinAssigner",
]
