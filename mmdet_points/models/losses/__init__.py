from .cross_iou import CrossIoULoss
from .embedding import PullPushLoss
from .focal import HeatmapFocalLoss, LogitFocalLoss
from .reduction import per_object, unreduced

__all__ = [
    "CrossIoULoss",
    "HeatmapFocalLoss",
    "LogitFocalLoss",
    "PullPushLoss",
    "per_object",
    "unreduced",
]
