"""`PrefetchHook` in a stock Runner, on a data set that reports what its workers draw."""

import multiprocessing
import random
from unittest import mock

import numpy as np
import pytest
import torch
from mmengine.dataset import DefaultSampler
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner

from mmdet_points.engine import PrefetchHook

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
IMAGES, BATCH_SIZE, STEPS, EPOCHS = 10, 4, 3, 4


class Draws(torch.utils.data.Dataset):
    pipeline = None

    def __len__(self):
        return IMAGES

    def __getitem__(self, index):
        draws = random.random(), np.random.rand(), torch.rand(()).item()
        return dict(index=index, draws=draws, is_switched=self.pipeline is not None)


class WatchedSampler(DefaultSampler):
    def __iter__(self):
        self.begun = self.epoch
        return super().__iter__()


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def train_step(self, data, optim_wrapper):
        return {}

    forward = train_step


class Recorder(Hook):
    def __init__(self, at_step):
        self.at_step = at_step
        self.epochs, self.begun, self.workers = {}, [], set()

    def before_run(self, runner):
        self.sampler = runner.train_dataloader.sampler

    def before_train_iter(self, runner, batch_idx, data_batch):
        self.epochs.setdefault(runner.epoch, []).append(data_batch)
        self.workers |= set(multiprocessing.active_children())
        self.at_step(runner)

    def after_train_epoch(self, runner):
        self.begun.append(self.sampler.begun)

    def column(self, name):
        return {e: [[s[name] for s in batch] for batch in v] for e, v in self.epochs.items()}


def run(work_dir, hooks=None, resume=None, at_step=lambda _: None, rank=0, **loader):
    sampler = WatchedSampler(Draws(), seed=0)
    recorder, others = Recorder(at_step), set(multiprocessing.active_children())
    loader = dict(num_workers=2, persistent_workers=True, batch_size=BATCH_SIZE) | loader
    runner = Runner(
        Model(),
        str(work_dir),
        train_dataloader=dict(loader, dataset=sampler.dataset, sampler=sampler, collate_fn=list),
        train_cfg=dict(by_epoch=True, max_epochs=EPOCHS),
        optim_wrapper=dict(optimizer=dict(type="SGD", lr=1)),
        custom_hooks=[recorder, *([PrefetchHook()] if hooks is None else hooks)],
        default_hooks=dict(checkpoint=None, logger=None),
        randomness=dict(seed=0),
        default_scope="mmdet",
        log_level="ERROR",
    )
    runner.train_loop._epoch = resume or 0
    with mock.patch.object(runner, "_rank", rank):
        runner.train()
    recorder.workers -= others
    return recorder


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(tmp_path_factory.mktemp("whole"))


def test_epochs_are_those_of_the_plain_loader_but_begin_early(whole, tmp_path):
    plain = run(tmp_path, hooks=[], num_workers=0, persistent_workers=False)
    assert whole.column("index") == plain.column("index")
    assert plain.begun == [0, 1, 2, 3]
    assert all(begun > epoch for epoch, begun in enumerate(whole.begun[:-1]))
    assert len(whole.workers) == 2 and not any(worker.is_alive() for worker in whole.workers)


def test_no_draw_comes_twice_in_any_process(whole, tmp_path):
    draws = [
        sample["draws"]
        for recorder in (whole, run(tmp_path, rank=1))
        for batches in recorder.epochs.values()
        for batch in batches
        for sample in batch
    ]
    assert [len(set(of_a_library)) for of_a_library in zip(*draws, strict=True)] == [80] * 3


@pytest.mark.parametrize(
    "changes", [{}, dict(num_workers=1), dict(persistent_workers=False), dict(prefetch_factor=1)]
)
def test_a_resumed_run_goes_on_as_it_would_have(whole, tmp_path, changes):
    assert run(tmp_path, resume=2, **changes).epochs == {e: whole.epochs[e] for e in (2, 3)}


def test_a_switch_of_the_pipeline_reaches_the_workers_on_time(tmp_path):
    switch = dict(type="PipelineSwitchHook", switch_epoch=2, switch_pipeline=[])
    seen = run(tmp_path, hooks=[PrefetchHook(), switch]).column("is_switched")
    assert [set().union(*batches) for batches in seen.values()] == [
        {False},
        {False},
        {True},
        {True},
    ]


def test_workers_end_when_training_stops_early(tmp_path):
    stopped = run(
        tmp_path, at_step=lambda runner: setattr(runner.train_loop, "stop_training", True)
    )
    assert list(stopped.epochs) == [0]
    assert stopped.workers and not any(worker.is_alive() for worker in stopped.workers)


def test_workers_end_when_a_step_fails(tmp_path):
    def fail(runner):
        if runner.iter == STEPS + 1:
            raise MemoryError

    before = set(multiprocessing.active_children())
    with pytest.raises(MemoryError):
        run(tmp_path, at_step=fail)
    assert set(multiprocessing.active_children()) <= before
