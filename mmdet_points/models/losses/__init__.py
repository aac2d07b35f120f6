from .cross_iou import CrossIoULoss
from .embedding import PullPushLoss
from .focal import HeatmapFocalLoss, LogitFocalLoss
from .stock import unreduced

__all__ = ["CrossIoULoss", "HeatmapFocalLoss", "LogitFocalLoss", "PullPushLoss", "unreduced"]
