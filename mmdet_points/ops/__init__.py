"""Operators: tensors in, tensors out. They depend on torch alone, and on Triton where it runs."""

from .deform import deform_linear
from .deform_conv import deform_conv2d
from .pooling import corner_pool
from .soft_nms import soft_nms

__all__ = ["corner_pool", "deform_conv2d", "deform_linear", "soft_nms"]
