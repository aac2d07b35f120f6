from .base import PointHead
from .lsnet import LSNetHead
from .reppoints import FastRepPointsHead

__all__ = ["FastRepPointsHead", "LSNetHead", "PointHead"]
