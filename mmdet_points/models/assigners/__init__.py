from .atss import BatchedATSSAssigner
from .base import BACKGROUND, IGNORED, BatchedAssigner, Candidates
from .center_bin import CenterBinAssigner
from .iou import BatchedIoUAssigner
from .matrix_range import MatrixRangeAssigner

__all__ = [
    "BACKGROUND",
    "IGNORED",
    "BatchedATSSAssigner",
    "BatchedAssigner",
    "BatchedIoUAssigner",
    "Candidates",
    "CenterBinAssigner",
    "MatrixRangeAssigner",
]
