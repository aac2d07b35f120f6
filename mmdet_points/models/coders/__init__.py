from .lsnet import LSNetCoder
from .reppoints import RepPointsCoder

__all__ = ["LSNetCoder", "RepPointsCoder"]
