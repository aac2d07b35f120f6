"""Distributed runs on a CPU, for which mmengine's set-up assumes CUDA."""

import os
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import init_dist
from mmengine.model import MMDistributedDataParallel
from mmengine.registry import MODEL_WRAPPERS
from torch import nn

from ..errors import UserError


@MODEL_WRAPPERS.register_module()
class CpuDistributedDataParallel(MMDistributedDataParallel):
    """Drops the GPU index that the Runner always passes."""

    def __init__(self, module: nn.Module, device_ids: list[int], **kwargs: Any) -> None:
        super().__init__(module, **kwargs)


def unwrapped(model: nn.Module) -> Any:
    """The detector inside the wrappers for distribution and for test-time views."""
    return unwrapped(model.get_submodule("module")) if hasattr(model, "module") else model


def join_processes(cfg: Config, device: torch.device) -> None:
    """Joins the launcher's processes now, so that they can agree on things before the Runner."""
    if cfg.launcher == "none":
        return
    if device.index is not None and device.type == "cuda":
        raise UserError(
            f"Each process takes its own GPU, so they cannot all use {device}. Choose the GPUs "
            "with CUDA_VISIBLE_DEVICES."
        )
    has_joined = torch.distributed.is_initialized()
    if cfg.launcher == "pytorch" and not has_joined and "RANK" not in os.environ:
        raise UserError("`launcher` pytorch is for processes that torchrun or mim has started.")
    if device.type == "cuda":
        if not has_joined:
            init_dist(cfg.launcher, **cfg.get("env_cfg", {}).get("dist_cfg", {}))
        return
    if cfg.launcher != "pytorch":
        raise UserError(f"`launcher` {cfg.launcher} needs a GPU. On a CPU, use `launcher` pytorch.")
    if not has_joined:
        torch.distributed.init_process_group("gloo")
    cfg.model_wrapper_cfg = dict(
        type="CpuDistributedDataParallel",
        broadcast_buffers=False,
        find_unused_parameters=cfg.get("find_unused_parameters", False),
    )
