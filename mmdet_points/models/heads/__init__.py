from .base import PointHead
from .centernet import FastCenterNetHead
from .heatmap import HeatmapHead
from .lsnet import LSNetHead
from .reppoints import FastRepPointsHead

__all__ = ["FastCenterNetHead", "FastRepPointsHead", "HeatmapHead", "LSNetHead", "PointHead"]
