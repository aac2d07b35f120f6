from .dla_up import DLAUpNeck
from .up_conv import UpConvNeck

__all__ = ["DLAUpNeck", "UpConvNeck"]
