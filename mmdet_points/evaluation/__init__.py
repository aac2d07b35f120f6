"""Scoring predictions."""

from .coco import PointCocoMetric

__all__ = ["PointCocoMetric"]
