from .deform_conv import FastDCN, FastDCNv2
from .pyramid_dcn import PyramidDCN

__all__ = ["FastDCN", "FastDCNv2", "PyramidDCN"]
