from .base import HeadTasks, PointHead
from .centernet import FastCenterNetHead
from .heatmap import HeatmapHead
from .lsnet import LSNetHead
from .matrixnet import MatrixCenterHead, MatrixCornerHead
from .reppoints import FastRepPointsHead
from .triplets import TripletHead

__all__ = [
    "FastCenterNetHead",
    "FastRepPointsHead",
    "HeadTasks",
    "HeatmapHead",
    "LSNetHead",
    "MatrixCenterHead",
    "MatrixCornerHead",
    "PointHead",
    "TripletHead",
]
