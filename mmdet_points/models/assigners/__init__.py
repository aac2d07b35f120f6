from .atss import BatchedATSSAssigner
from .base import BACKGROUND, IGNORED, BatchedAssigner, Candidates
from .center_bin import CenterBinAssigner
from .iou import BatchedIoUAssigner

__all__ = [
    "BACKGROUND",
    "IGNORED",
    "BatchedATSSAssigner",
    "BatchedAssigner",
    "BatchedIoUAssigner",
    "Candidates",
    "CenterBinAssigner",
]
