from .cross_iou import CrossIoULoss
from .focal import LogitFocalLoss

__all__ = ["CrossIoULoss", "LogitFocalLoss"]
