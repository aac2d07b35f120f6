"""Using trained models from Python."""

from .loading import load_detector, load_weights

__all__ = ["load_detector", "load_weights"]
