from .dla import DLATrunk
from .hourglass import StackedHourglass

__all__ = ["DLATrunk", "StackedHourglass"]
