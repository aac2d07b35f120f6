from .cross_iou import CrossIoULoss
from .focal import HeatmapFocalLoss, LogitFocalLoss

__all__ = ["CrossIoULoss", "HeatmapFocalLoss", "LogitFocalLoss"]
