"""The steps from a config to a Runner that `train` and `test` share."""

import os
from argparse import Namespace

import torch
from mmdet.registry import RUNNERS
from mmengine.runner import Runner

from ..errors import UserError
from ..stack.devices import resolve_precision
from ..stack.distributed import join_processes
from ..stack.memory import keep_freed_memory
from ..stack.weights import restrict_runner_loading
from .settings import Settings


def start(arguments: Namespace) -> Settings:
    settings = Settings(arguments.config, arguments.cfg_options, arguments.device)
    settings.cfg.launcher = arguments.launcher
    if arguments.local_rank is not None:
        os.environ.setdefault("LOCAL_RANK", str(arguments.local_rank))
    join_processes(settings.cfg, settings.device)
    restrict_runner_loading()
    if settings.device.type == "cpu":
        keep_freed_memory()
    return settings


def use_precision(settings: Settings, arguments: Namespace, loop: str) -> None:
    if settings.is_ours:
        if arguments.precision:
            settings.adapt("model.precision", arguments.precision, "--precision")
        return
    precision = arguments.precision or ("fp16" if arguments.amp else "fp32")
    dtype = resolve_precision(precision, settings.device, training=False)
    if dtype == torch.float32:
        return
    if settings.device.type != "cuda" or (loop == "test" and dtype != torch.float16):
        raise UserError("A stock config needs a GPU for mixed precision, and tests only in fp16.")
    if loop == "train":
        settings.adapt("optim_wrapper.type", "AmpOptimWrapper", "mixed precision")
        settings.adapt("optim_wrapper.dtype", str(dtype).removeprefix("torch."))
    else:
        settings.adapt("test_cfg.fp16", True, "mixed precision")


def build_runner(settings: Settings) -> Runner:
    cfg = settings.cfg
    runner = RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
    for change in settings.changes:
        runner.logger.info(f"Set {change}")
    for finding in settings.findings:
        runner.logger.info(finding)
    return runner
