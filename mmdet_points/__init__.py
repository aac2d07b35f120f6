"""Detectors that see objects as points. Importing this registers them with MMDetection."""

from .stack.memory import collector_paused, skip_next_collection
from .stack.requirements import require_openmmlab

require_openmmlab()

with collector_paused():
    from .stack import mmcv_ext

    mmcv_ext.install()  # before anything imports mmdet's models

    from . import datasets, engine, evaluation, models
    from .apis import Inferencer, evaluate, load_detector, train

    skip_next_collection()

__all__ = [
    "Inferencer",
    "datasets",
    "engine",
    "evaluate",
    "evaluation",
    "load_detector",
    "models",
    "train",
]
