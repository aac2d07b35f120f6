from .dla_up import DLAUpNeck
from .matrix import MatrixNeck
from .up_conv import UpConvNeck

__all__ = ["DLAUpNeck", "MatrixNeck", "UpConvNeck"]
