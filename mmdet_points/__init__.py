"""Detectors that see objects as points. Importing this registers them with MMDetection."""

from .stack.requirements import require_openmmlab

require_openmmlab()

from .stack import mmcv_ext  # noqa: E402

mmcv_ext.install()  # before anything imports mmdet's models

from . import datasets, engine, evaluation, models  # noqa: E402
from .apis import Inferencer, load_detector  # noqa: E402

__all__ = ["Inferencer", "datasets", "engine", "evaluation", "load_detector", "models"]
