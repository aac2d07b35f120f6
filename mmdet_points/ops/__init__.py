"""Operators: tensors in, tensors out. They depend on torch alone, and on Triton where it runs."""

from .deform import deform_linear
from .deform_conv import deform_conv2d
from .soft_nms import soft_nms

__all__ = ["deform_conv2d", "deform_linear", "soft_nms"]
