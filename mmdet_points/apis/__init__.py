"""From a checkpoint to a model, predictions and ONNX; and from others' checkpoints to ours."""

from .conversion import convert_checkpoint
from .export import export_onnx
from .inferencer import Inferencer, Prediction
from .loading import load_detector, load_weights

__all__ = [
    "Inferencer",
    "Prediction",
    "convert_checkpoint",
    "export_onnx",
    "load_detector",
    "load_weights",
]
