"""Which checks a device gets."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ..engine.fast_step import COMPILER_OBSTACLE
from .bench import Bench
from .commands import CommandCheck
from .findings import Finding, guarded
from .models import ModelCheck
from .operators import check_operators
from .peers import PEERS

TINY = (
    "reppoints_tiny",
    "lsnet_bbox_tiny",
    "centernet_tiny",
    "triplets_tiny",
    "matrixnet_corners_tiny",
)
# With the batch size, height and width of their configs.
FULL_SIZE = dict(
    reppoints_r50_fpn=(2, 800, 1344),
    centernet_r18_dcn=(16, 512, 512),
    lsnet_bbox_r50_fpn=(2, 800, 1344),
    triplets_hg52=(6, 511, 511),
    matrixnet_corners_r50=(6, 512, 512),
)
_SMALL_BATCH = 2, 256, 256
_LAST_COMPILATION = 270  # seconds into the check, so that it ends within about eight minutes


def check_device(bench: Bench, quick: bool) -> Iterator[Finding]:
    start = time.monotonic()
    yield from guarded("operators", "trials", partial(check_operators, bench, quick))
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        commands = CommandCheck(bench.device, Path(scratch))
        for name in TINY:
            yield from guarded(name, "train, resume, predict", partial(commands, name))

    shapes = dict.fromkeys(TINY if quick else FULL_SIZE, _SMALL_BATCH)
    shapes |= FULL_SIZE if bench.is_gpu and not quick else {}
    models = [ModelCheck(bench, name, shape, 1 if quick else 2) for name, shape in shapes.items()]
    for model in models:
        yield from guarded(model.name, "step", model.steps)
        yield from guarded(model.name, "prediction", model.prediction)
    for model in (model for model in models if bench.is_gpu and model.name in PEERS):
        is_late = time.monotonic() - start > _LAST_COMPILATION
        if obstacle := COMPILER_OBSTACLE or (is_late and "there is no time left"):
            yield Finding(model.name, "step, compiled", "unused", note=f"Not tried: {obstacle}")
        else:
            yield from guarded(model.name, "step, compiled", model.compiled_step)
