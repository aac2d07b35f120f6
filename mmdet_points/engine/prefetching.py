"""Keeps a loader's workers busy across the ends of epochs, and gives each batch its own seed."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from mmdet.engine.hooks import PipelineSwitchHook, YOLOXModeSwitchHook
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch.utils.data import DataLoader, Dataset

from .seeding import seed_from

_CHANGE_THE_PIPELINE = (PipelineSwitchHook, YOLOXModeSwitchHook)


@HOOKS.register_module()
class PrefetchHook(Hook):
    """Has a training loop by epochs read from a `PrefetchingLoader`, if its loader has workers.

    Workers that are not persistent start anew for each epoch. So do those of a run that changes
    its pipeline, since they would not see the change.
    """

    def before_train(self, runner: Runner) -> None:
        loop, loader = runner.train_loop, runner.train_dataloader
        if isinstance(loop, EpochBasedTrainLoop) and loader.num_workers:
            is_changing = any(isinstance(hook, _CHANGE_THE_PIPELINE) for hook in runner.hooks)
            is_persistent = loader.persistent_workers and not is_changing
            loop.dataloader = PrefetchingLoader(loader, runner, is_persistent)

    def after_train(self, runner: Runner) -> None:
        loader = runner.train_dataloader
        if isinstance(loader, PrefetchingLoader):
            loader.close()
            runner.train_loop.dataloader = loader.source


class PrefetchingLoader:
    """Gives the batches of `source` for the runner's current epoch.

    PyTorch's loader asks for no batch of an epoch until the one before has ended, so every epoch
    starts with a wait. Here the rest of the run is one stream, of which each epoch takes its share.

    A batch's augmentations depend only on its place in the run: not on the worker that drew them,
    nor on whether the run was resumed.
    """

    def __init__(self, source: DataLoader[Any], runner: Runner, is_persistent: bool) -> None:
        # It shows no sampler, or mmengine's hook would set the epoch of one that is running ahead.
        self.source, self.dataset = source, source.dataset
        self._runner, self._is_persistent = runner, is_persistent
        self._paused: dict[int, Iterator[Any]] = {}  # the stream, by the epoch that it gives next

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Any]:
        epoch = self._runner.epoch
        end = self._runner.max_epochs if self._is_persistent else epoch + 1
        # A stream's workers end with its last reference, so also if this epoch is left unfinished.
        stream = self._paused.pop(epoch, None) or self._stream(range(epoch, end))
        yield from islice(stream, len(self))
        self._paused = {epoch + 1: stream} if epoch + 1 < end else {}

    def close(self) -> None:
        self._paused.clear()

    def _stream(self, epochs: range) -> Iterator[Any]:
        source = self.source
        yield from DataLoader(
            _SeededBatches(source.dataset),
            batch_size=None,
            sampler=_tasks(source, epochs, self._runner.seed, self._runner.rank),
            num_workers=source.num_workers,
            collate_fn=source.collate_fn,
            pin_memory=source.pin_memory,
            timeout=source.timeout,
            worker_init_fn=source.worker_init_fn,
            multiprocessing_context=source.multiprocessing_context,
            generator=torch.Generator(),  # or starting it would shift the training's random numbers
            prefetch_factor=source.prefetch_factor,
        )


class _Task(NamedTuple):
    indices: list[int]
    entropy: tuple[int, ...]


def _tasks(loader: DataLoader[Any], epochs: range, seed: int, rank: int) -> Iterator[_Task]:
    batches: Any = loader.batch_sampler
    for epoch in epochs:
        for sampler in (batches, getattr(batches, "sampler", loader.sampler)):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        # Steps count from 1, since a last entry of 0 would give the seed of `EpochSeedHook`.
        for step, indices in enumerate(batches, 1):
            yield _Task(indices, (seed, epoch, rank, step))


class _SeededBatches(Dataset[list[Any]]):
    def __init__(self, dataset: Dataset[Any]) -> None:
        self.dataset = dataset

    def __getitem__(self, task: _Task) -> list[Any]:
        seed_from(*task.entropy)
        return [self.dataset[index] for index in task.indices]
