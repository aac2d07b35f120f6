from .deform_conv import FastDCN, FastDCNv2

__all__ = ["FastDCN", "FastDCNv2"]
