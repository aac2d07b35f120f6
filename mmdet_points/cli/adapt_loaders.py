"""Sets the loaders up to keep the device busy, wherever the config leaves the choice open."""

import math
import os
import sys
from collections.abc import Sequence

import torch
from mmengine.dist import get_world_size

from ..datasets.held_out import is_held_out
from .adapt_data import annotations_of, dataset_key, images_an_epoch
from .settings import Settings

MAX_WORKERS, MAX_SCORING_BATCH = 8, 8
CACHE_MIB = dict(train=1536, val=512)  # for all of a machine's processes together
# A spawned worker shares no memory, and spends seconds on importing PyTorch again.
MAX_SPAWNED_WORKERS, MAX_SPAWNED_SCORING_WORKERS, IMAGES_TO_PAY_FOR_SPAWNING = 4, 2, 1000


def fit_loaders(settings: Settings, loops: Sequence[str]) -> None:
    if not settings.is_ours:
        return
    for loop in loops:
        _keep_decoded(settings, loop)
        if settings.device.type == "cuda":  # On a CPU, workers would take the network's cores.
            _feed_a_gpu(settings, loop)
    if "train" in loops and settings.get("train_dataloader.num_workers"):
        settings.add_hook("PrefetchHook")


def _keep_decoded(settings: Settings, loop: str) -> None:
    key = dataset_key(settings, loop)
    if loop in CACHE_MIB and settings.get(f"{key}.type") == "PointCocoDataset":
        _default(settings, f"{key}.cache_mib", CACHE_MIB[loop] // _local_processes(settings))


def _feed_a_gpu(settings: Settings, loop: str) -> None:
    key = f"{loop}_dataloader"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    spare_cores = max((cores or 1) // _local_processes(settings) - 1, 1)
    workers = min(spare_cores, _useful_workers(settings, loop))
    _default(settings, f"{key}.num_workers", workers, f"{cores} cores")
    if settings.get(f"{key}.num_workers"):
        _default(settings, f"{key}.persistent_workers", True)
    _default(settings, f"{key}.pin_memory", True)
    _default(settings, f"{key}.collate_fn", dict(type="packed_collate"))
    if loop == "train":
        _fill_batches(settings)


def _useful_workers(settings: Settings, loop: str) -> int:
    images = _images_a_process(settings, loop)
    if not _spawns_workers(settings, loop):
        limit = MAX_WORKERS
    elif loop == "train":
        limit = MAX_SPAWNED_WORKERS
    elif images is None:
        limit = MAX_SPAWNED_SCORING_WORKERS
    else:
        limit = min(images // IMAGES_TO_PAY_FOR_SPAWNING, MAX_SPAWNED_SCORING_WORKERS)
    batch_size = settings.get(f"{loop}_dataloader.batch_size") or 1
    return limit if images is None else min(limit, math.ceil(images / batch_size))


def _spawns_workers(settings: Settings, loop: str) -> bool:
    """mmengine forks wherever it can, on macOS too, unless the config says otherwise."""
    method = settings.get(f"{loop}_dataloader.multiprocessing_context")
    method = method or settings.get("env_cfg.mp_cfg.mp_start_method") or "fork"
    return sys.platform == "win32" or method != "fork"


def _images_a_process(settings: Settings, loop: str) -> int | None:
    annotations = annotations_of(settings, loop)
    if annotations is None:
        return None
    if loop == "train":
        images = images_an_epoch(settings, annotations)
    elif settings.get(f"{dataset_key(settings, loop)}.held_out.part") == "val":
        bound = settings.get(f"{dataset_key(settings, loop)}.held_out.bound")
        images = int(is_held_out(annotations, bound).sum())
    else:
        images = len(annotations.images)
    return math.ceil(images / get_world_size())


def _local_processes(settings: Settings) -> int:
    if settings.device.type == "cuda":
        return min(get_world_size(), max(torch.cuda.device_count(), 1))
    return get_world_size()


def _fill_batches(settings: Settings) -> None:
    """In place of the ways in which our configs form batches. Any other way is the user's."""
    loader, key = settings.cfg.train_dataloader, "train_dataloader.batch_sampler"
    by_orientation = loader.get("batch_sampler") == dict(type="AspectRatioBatchSampler")
    is_the_users = (
        "drop_last" in loader
        or settings.get("train_dataloader.sampler.type") != "DefaultSampler"
        or (loader.get("batch_sampler") and not by_orientation)
        or settings.is_overridden(f"{key}.type")
        or any(map(settings.is_stated, (key, f"{key}.type")))
    )
    if not is_the_users:
        sampler = dict(type="FullBatchSampler", by_orientation=by_orientation)
        settings.adapt(key, sampler, "a CUDA graph has one batch size")


def _default(settings: Settings, key: str, value: object, reason: str | None = None) -> None:
    if settings.get(key) is None:
        settings.adapt(key, value, reason)


def batch_for_scoring(settings: Settings, loop: str) -> None:
    """One image at a time would leave a GPU waiting for the host."""
    key = f"{loop}_dataloader"
    if not (settings.is_ours and settings.device.type == "cuda" and dataset_key(settings, loop)):
        return
    if settings.get(f"{key}.batch_size") == 1 and not settings.is_stated(f"{key}.batch_size"):
        fitting = 4 * (settings.get("train_dataloader.batch_size") or 2)  # in training's memory
        settings.adapt(f"{key}.batch_size", min(fitting, MAX_SCORING_BATCH), "a GPU")
    if settings.get(f"{key}.sampler.type") == "DefaultSampler":
        settings.adapt(f"{key}.sampler.type", "SimilarShapeSampler")
