"""What a user does, in Python: train, evaluate, predict, export and convert."""

from .conversion import convert_checkpoint
from .export import export_onnx
from .inferencer import Inferencer, Prediction
from .loading import load_detector, load_weights
from .prediction import predict
from .testing import Evaluation, evaluate
from .training import Run, train

__all__ = [
    "Evaluation",
    "Inferencer",
    "Prediction",
    "Run",
    "convert_checkpoint",
    "evaluate",
    "export_onnx",
    "load_detector",
    "load_weights",
    "predict",
    "train",
]
