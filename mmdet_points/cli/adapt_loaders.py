"""Sets the loaders up to keep a GPU busy. Those of a CPU stay as the config has them."""

import os
from collections.abc import Sequence

import torch
from mmengine.dist import get_world_size

from .adapt_data import dataset_key
from .settings import Settings

MAX_WORKERS, MAX_SCORING_BATCH = 8, 8


def fit_loaders(settings: Settings, loops: Sequence[str]) -> None:
    """Gives a GPU loader processes, where the config names none. On a CPU they would take cores
    from the network."""
    if not (settings.is_ours and torch.cuda.is_available()):
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    processes = min(get_world_size(), torch.cuda.device_count())
    workers = min(max((cores or 1) // processes - 1, 1), MAX_WORKERS)
    for key in (f"{loop}_dataloader" for loop in loops):
        if settings.get(f"{key}.num_workers") is None:
            settings.adapt(f"{key}.num_workers", workers, f"{cores} cores")
            settings.adapt(f"{key}.persistent_workers", True)
        if settings.get(f"{key}.pin_memory") is None:
            settings.adapt(f"{key}.pin_memory", True)
        if settings.get(f"{key}.collate_fn") is None:
            settings.adapt(f"{key}.collate_fn", dict(type="packed_collate"))


def batch_for_scoring(settings: Settings, loop: str) -> None:
    """One image at a time would leave a GPU waiting for the host."""
    key = f"{loop}_dataloader"
    if not (settings.is_ours and torch.cuda.is_available() and dataset_key(settings, loop)):
        return
    if settings.get(f"{key}.batch_size") == 1 and not settings.is_stated(f"{key}.batch_size"):
        fitting = 4 * (settings.get("train_dataloader.batch_size") or 2)  # in training's memory
        settings.adapt(f"{key}.batch_size", min(fitting, MAX_SCORING_BATCH), "a GPU")
    if settings.get(f"{key}.sampler.type") == "DefaultSampler":
        settings.adapt(f"{key}.sampler.type", "SimilarShapeSampler")
