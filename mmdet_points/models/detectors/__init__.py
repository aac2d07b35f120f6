from .detector import PointDetector
from .preprocessor import PointDataPreprocessor
from .tta import PointTTAModel

__all__ = ["PointDataPreprocessor", "PointDetector", "PointTTAModel"]
