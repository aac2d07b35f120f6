from .corner_pooling import CascadeCornerPooling, CenterPooling, CornerPooling
from .deform_conv import FastDCN, FastDCNv2
from .pyramid_dcn import PyramidDCN

__all__ = [
    "CascadeCornerPooling",
    "CenterPooling",
    "CornerPooling",
    "FastDCN",
    "FastDCNv2",
    "PyramidDCN",
]
