"""Calls `train` and `evaluate` in a fresh process, and notes what they have changed in it."""

import contextlib
import gc
import json
import logging
import multiprocessing
import os
import sys
import threading
import warnings
from pathlib import Path

import cv2
import torch
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.runner import CheckpointLoader, Runner
from mmengine.visualization import Visualizer

from mmdet_points import evaluate, train
from mmdet_points.datasets import Annotations
from mmdet_points.errors import UserError

LIBRARIES = ("mmcv", "mmdet", "mmengine")


def functions():
    """Those of OpenMMLab's modules and classes, by identity."""
    modules = {n: m for n, m in list(sys.modules.items()) if n.partition(".")[0] in LIBRARIES}
    owners = modules | {
        f"{name}.{key}": value
        for name, module in modules.items()
        for key, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == name
    }
    return {
        f"{name}.{key}": value
        for name, owner in owners.items()
        for key, value in vars(owner).items()
        if callable(value) or isinstance(value, classmethod | property)
    }


def state():
    gc.collect()
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = [h for logger in loggers for h in getattr(logger, "handlers", ())]
    return dict(
        checkpoint_loaders=dict(CheckpointLoader._schemes),
        collector=(gc.isenabled(), gc.get_freeze_count()),
        environment={k: v for k, v in os.environ.items() if not k.startswith("TORCHINDUCTOR")},
        threads=(torch.get_num_threads(), cv2.getNumThreads(), threading.active_count()),
        processes=multiprocessing.active_children(),
        torch=(torch.backends.cudnn.benchmark, torch.is_grad_enabled()),
        console=(sys.stdout, sys.stderr, warnings.showwarning, logging.root.manager.disable),
        root_logger=(logging.root.level, list(logging.root.handlers)),
        log_files=[h for h in handlers if isinstance(h, logging.FileHandler)],
        instances={
            kind.__name__: sorted(set(kind._instance_dict) - {"mmengine"})
            for kind in (MMLogger, MessageHub, Visualizer, DefaultScope)
        },
        open_files=[
            str(link.resolve())
            for link in Path("/proc/self/fd").glob("*")
            if link.resolve().is_relative_to(Path.cwd())
        ],
        kept=[type(o) for o in gc.get_objects() if issubclass(type(o), Runner | Annotations)],
    )


def main(data):
    changes = {}
    sys.addaudithook(
        lambda event, arguments: (
            event == "ctypes.dlsym" and "mallopt" in arguments and changes.update(allocator="set")
        )
    )
    before, originals = state(), functions()
    for _ in range(2):
        run = train(config="centernet_tiny", data=data, epochs=1, size=64, device="cpu")
        scored = evaluate(run.best, data=data, device="cpu")
        assert scored.metrics == run.metrics
    with contextlib.suppress(UserError):
        evaluate(run.best, data=data, config="reppoints_tiny", device="cpu")
    changes |= {k: f"{before[k]} -> {v}" for k, v in state().items() if v != before[k]}
    changes |= {k: "patched" for k, v in functions().items() if originals.get(k, v) is not v}
    Path("changes.json").write_text(json.dumps(changes))


if __name__ == "__main__":
    main(sys.argv[1])
