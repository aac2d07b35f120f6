from .dla import DLATrunk
from .hourglass import StackedHourglass
from .timm_backbone import TimmBackbone

__all__ = ["DLATrunk", "StackedHourglass", "TimmBackbone"]
