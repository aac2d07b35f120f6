"""Hooks and wrappers that make the stock Runner fast and safe."""

from ..stack import distributed as _distributed  # noqa: F401  (registers a model wrapper)
from ..stack import weights as _weights  # noqa: F401  (registers hf://)
from .checkpoints import AtomicCheckpointHook, PointCheckpointHook
from .compile import CompileHook
from .logging import DeferredRuntimeInfoHook
from .optimizer import FastOptimWrapper, FastOptimWrapperConstructor
from .pictures import DrawPredictionsHook
from .prefetching import PrefetchHook
from .schedule import WarmupDecayLR
from .seeding import EpochSeedHook

__all__ = [
    "AtomicCheckpointHook",
    "CompileHook",
    "DeferredRuntimeInfoHook",
    "DrawPredictionsHook",
    "EpochSeedHook",
    "FastOptimWrapper",
    "FastOptimWrapperConstructor",
    "PointCheckpointHook",
    "PrefetchHook",
    "WarmupDecayLR",
]
