"""Scoring predictions."""

from .coco import PointCocoMetric
from .kitti import PointKittiMetric

__all__ = ["PointCocoMetric", "PointKittiMetric"]
