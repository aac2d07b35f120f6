from .base import PointHead
from .reppoints import FastRepPointsHead

__all__ = ["FastRepPointsHead", "PointHead"]
