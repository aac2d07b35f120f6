"""Operators: tensors in, tensors out. They depend on torch alone, and on Triton where it runs."""

from .deform import deform_linear
from .deform_conv import deform_conv2d
from .deform_roi_pool import deform_roi_pool
from .group_norm import group_norm
from .pooling import center_pool, corner_pool
from .soft_nms import merge_boxes, soft_nms

__all__ = [
    "center_pool",
    "corner_pool",
    "deform_conv2d",
    "deform_linear",
    "deform_roi_pool",
    "group_norm",
    "merge_boxes",
    "soft_nms",
]
