"""Hooks and wrappers that make the stock Runner fast and safe."""

from ..stack import distributed as _distributed  # noqa: F401  (registers a model wrapper)
from ..stack import weights as _weights  # noqa: F401  (registers hf://)
from .checkpoints import PointCheckpointHook
from .compile import CompileHook
from .logging import DeferredRuntimeInfoHook
from .optimizer import FastOptimWrapper, FastOptimWrapperConstructor
from .pictures import DrawPredictionsHook
from .schedule import WarmupDecayLR

__all__ = [
    "CompileHook",
    "DeferredRuntimeInfoHook",
    "DrawPredictionsHook",
    "FastOptimWrapper",
    "FastOptimWrapperConstructor",
    "PointCheckpointHook",
    "WarmupDecayLR",
]
