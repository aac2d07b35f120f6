"""Sets the loaders up to keep the device busy, wherever the config leaves the choice open."""

import math
import os
import sys
from collections.abc import Sequence

import torch
from mmengine.dist import get_world_size

from ..datasets.spec import DataSpec
from .data import images_an_epoch
from .draft import Draft

MAX_WORKERS, MAX_SCORING_BATCH = 8, 8
CACHE_MIB = dict(train=1536, val=512)  # for all of a machine's processes together
# A spawned worker shares no memory, and spends seconds on importing PyTorch again.
MAX_SPAWNED_WORKERS, MAX_SPAWNED_SCORING_WORKERS, IMAGES_TO_PAY_FOR_SPAWNING = 4, 2, 1000


def fit_loaders(draft: Draft, spec: DataSpec | None, loops: Sequence[str]) -> None:
    if not draft.is_ours:
        return
    for loop in loops:
        _keep_decoded(draft, loop)
        if draft.device.type == "cuda":  # On a CPU, workers would take the network's cores.
            images = images_an_epoch(draft, spec, loop) if spec and loop in spec.parts else None
            _feed_a_gpu(draft, loop, images)
    if "train" in loops and draft.get("train_dataloader.num_workers"):
        draft.hook("PrefetchHook")


def _keep_decoded(draft: Draft, loop: str) -> None:
    key = draft.dataset_key(loop)
    if loop in CACHE_MIB and draft.has_our_dataset(loop):
        _default(draft, f"{key}.cache_mib", CACHE_MIB[loop] // _local_processes(draft))


def _feed_a_gpu(draft: Draft, loop: str, images: int | None) -> None:
    key = f"{loop}_dataloader"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    spare_cores = max((cores or 1) // _local_processes(draft) - 1, 1)
    workers = min(spare_cores, _useful_workers(draft, loop, images))
    _default(draft, f"{key}.num_workers", workers, f"{cores} cores")
    if draft.get(f"{key}.num_workers"):
        _default(draft, f"{key}.persistent_workers", True)
    _default(draft, f"{key}.pin_memory", True)
    _default(draft, f"{key}.collate_fn", dict(type="packed_collate"))
    if loop == "train":
        _fill_batches(draft)


def _useful_workers(draft: Draft, loop: str, images: int | None) -> int:
    images = images and math.ceil(images / get_world_size())
    if not _spawns_workers(draft, loop):
        limit = MAX_WORKERS
    elif loop == "train":
        limit = MAX_SPAWNED_WORKERS
    elif images is None:
        limit = MAX_SPAWNED_SCORING_WORKERS
    else:
        limit = min(images // IMAGES_TO_PAY_FOR_SPAWNING, MAX_SPAWNED_SCORING_WORKERS)
    batch_size = draft.get(f"{loop}_dataloader.batch_size") or 1
    return limit if images is None else min(limit, math.ceil(images / batch_size))


def _spawns_workers(draft: Draft, loop: str) -> bool:
    """mmengine forks wherever it can, on macOS too, unless the config says otherwise."""
    method = draft.get(f"{loop}_dataloader.multiprocessing_context")
    method = method or draft.get("env_cfg.mp_cfg.mp_start_method") or "fork"
    return sys.platform == "win32" or method != "fork"


def _local_processes(draft: Draft) -> int:
    if draft.device.type == "cuda":
        return min(get_world_size(), max(torch.cuda.device_count(), 1))
    return get_world_size()


def _fill_batches(draft: Draft) -> None:
    """In place of the ways in which our configs form batches. Any other way is the user's."""
    loader, key = draft.cfg.train_dataloader, "train_dataloader.batch_sampler"
    by_orientation = loader.get("batch_sampler") == dict(type="AspectRatioBatchSampler")
    is_the_users = (
        "drop_last" in loader
        or draft.get("train_dataloader.sampler.type") != "DefaultSampler"
        or (loader.get("batch_sampler") and not by_orientation)
    )
    if not is_the_users:
        sampler = dict(type="FullBatchSampler", by_orientation=by_orientation)
        draft.adapt(key, sampler, "a CUDA graph has one batch size")


def _default(draft: Draft, key: str, value: object, reason: str | None = None) -> None:
    if draft.get(key) is None:
        draft.adapt(key, value, reason)


def batch_for_scoring(draft: Draft, loop: str) -> None:
    """One image at a time would leave a GPU waiting for the host."""
    key = f"{loop}_dataloader"
    if not (draft.is_ours and draft.device.type == "cuda" and draft.dataset_key(loop)):
        return
    if draft.get(f"{key}.batch_size") == 1:
        fitting = 4 * (draft.get("train_dataloader.batch_size") or 2)  # in training's memory
        draft.adapt(f"{key}.batch_size", min(fitting, MAX_SCORING_BATCH), "a GPU")
    if draft.get(f"{key}.sampler.type") == "DefaultSampler":
        draft.adapt(f"{key}.sampler.type", "SimilarShapeSampler")
