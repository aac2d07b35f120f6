"""Scoring predictions."""

from .coco import PointCocoMetric
from .false_discovery import FalseDiscoveryMetric
from .kitti import PointKittiMetric

__all__ = ["FalseDiscoveryMetric", "PointCocoMetric", "PointKittiMetric"]
