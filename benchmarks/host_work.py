"""Counts, on a CPU, what a GPU's host would do in a training step.

Our models take the path that they take on a GPU, with fixed shapes, but on the portable operators.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from mmengine.config import Config
from mmengine.hub import get_config
from mmengine.runner import Runner
from torch._dynamo.testing import CompileCounter
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from mmdet_points.checks.bench import Batch, labelled_for
from mmdet_points.checks.peers import PEERS
from mmdet_points.datasets.batches import packed_collate
from mmdet_points.engine.buckets import EveryShape, ShapeBuckets
from mmdet_points.engine.fast_step import Compilation, FastStep
from mmdet_points.ops import backend
from mmdet_points.runs import Draft, prepared_for_training
from mmdet_points.stack import mmcv_ext
from mmdet_points.stack.fast_paths import Results
from mmdet_points.stack.waits import reads_values

from . import steps, timing
from .pages import NONE, Row
from .timing import BENCH

_ALLOCATING = ("empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view", "lift_fresh")
_OBJECT_COUNTS = (1, 7, 40, 300, 0)


class _Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        self.counts["waits"] += reads_values(operator, args)
        self.counts["operators"] += (
            operator.namespace == "aten" and not operator.is_view and name not in _ALLOCATING
        )
        return operator(*args, **kwargs or {})

    def as_one(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            before, result = self.counts.copy(), function(*args, **kwargs)
            self.counts = before + Counter(operators=1)
            return result

        return counted


def _count(model: Any, cfg: Config, batch: Batch) -> Counter[str]:
    """With the list operators that a GPU's optimiser uses, and one for each of mmcv's own."""
    wrapper = cfg.optim_wrapper
    wrapper.optimizer = dict(type="SGD", momentum=0.9)
    wrapper.optimizer.update({} if "constructor" in wrapper else dict(foreach=True))
    if wrapper.get("clip_grad"):
        wrapper.clip_grad.foreach = True
    step, counting = BENCH.training_step(model, cfg, batch), _Counting()
    step.args[1].initialize_count_status(model, 0, 2)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(backend, "is_compiling", lambda: True))
        step()
        extension = sys.modules[mmcv_ext.NAME]
        for name in mmcv_ext._OPERATORS:
            stack.enter_context(
                mock.patch.object(extension, name, counting.as_one(getattr(extension, name)))
            )
        stack.enter_context(counting)
        step()
    return counting.counts


class _Replaying(FastStep):
    """In place of the graph, what replaying it amounts to: copies of its inputs and results."""

    results: Results | None = None

    def _replayed(self, function: Any, inputs: tuple[Any, ...], kind: str) -> Results:
        self.results = self.results or function(*inputs)
        tree_map(torch.clone, inputs)
        return tree_map(torch.clone, self.results)


def _replayed(model: Any) -> Any:
    model.fast_step = _Replaying(model.train())
    return model


def _traced(config: str, shape: tuple[int, int, int]) -> tuple[int, int]:
    """Graph breaks and recompilations, over images of few and many objects. The images must be
    large enough for finite gradients, or the step cannot be checked, and is not compiled."""
    torch._dynamo.reset()
    counters.clear()
    model, compiler = BENCH.built(Draft(config).cfg).train(), CompileCounter()
    model.fast_step = FastStep(model, Compilation(model, EveryShape(), backend=compiler))
    for objects in _OBJECT_COUNTS:
        batch = labelled_for(config, BENCH.random_batch(*shape, objects))
        model(**model.data_preprocessor(batch, True), mode="loss")
    assert model.fast_step.compilation.checked, "it was not compiled"
    return sum(counters["graph_break"].values()), compiler.frame_count - 1


def _packed(batch: Batch) -> Batch:
    pairs = zip(batch["inputs"], batch["data_samples"], strict=True)
    return packed_collate([dict(inputs=image, data_samples=sample) for image, sample in pairs])


def counts(_: Path) -> Iterator[Row]:
    if timing.GPU or backend.TRITON_OBSTACLE:
        raise timing.Unavailable("Counting needs current PyTorch, and no GPU in sight.")
    yield (
        *("Config", "Images", "Waits, stock", "Waits, ours", "Operators, stock"),
        *("Ours, uncompiled", "Ours, outside the graph", "Graph breaks", "Recompiles"),
    )
    for config, (count, height, _), on_cpu in steps.TRAINED:
        if on_cpu is None:
            continue
        shape = count, 128 - height % 2, 128 - height % 2  # no count depends on the size
        batch, cfg, stock = BENCH.random_batch(*shape), Draft(config).cfg, {}
        if config in PEERS:
            stock_cfg = get_config(f"mmdet::{PEERS[config]}")
            stock = _count(BENCH.built(stock_cfg), stock_cfg, BENCH.random_batch(*shape))
        batch = _packed(labelled_for(config, batch))
        eager = _count(BENCH.built(cfg), cfg, batch)
        outside = _count(_replayed(BENCH.built(cfg)), cfg, batch)
        yield (
            *(f"`{config}`", count, stock.get("waits", NONE), eager["waits"]),
            *(stock.get("operators", NONE), eager["operators"], outside["operators"]),
            *_traced(config, (2, shape[1] + 128, shape[2] + 128)),
        )


def compiled_shares(data: Path) -> Iterator[Row]:
    """Of the steps of a run of COCO's length, on the shapes of the data's images."""
    yield "Config", "Images a step", "Shapes seen", "Compiled", "Share of steps", "Padding"
    for config in ("reppoints_r50_fpn", "reppoints_r50_fpn_2x_ms", "reppoints_r101_fpn_ms"):
        cfg = prepared_for_training(config, data=data).cfg
        loader = Runner.build_dataloader(dict(cfg.train_dataloader, num_workers=0), seed=0)
        buckets, wastes = ShapeBuckets(total_steps=90_000, payback_steps=3000), []
        while buckets.seen.total() < 1500:
            loader.batch_sampler.sampler.set_epoch(buckets.seen.total())
            for batch in loader:
                sides = torch.tensor([image.shape[1:] for image in batch["inputs"]]).amax(0)
                height, width = (sides + -sides % 32).tolist()
                bucket = buckets.fit((len(batch["inputs"]), height, width))
                if buckets.seen.total() > 512:  # the last plan
                    wastes.append(bucket and bucket[1] * bucket[2] / (height * width))
        padded = [waste for waste in wastes if waste]
        shares = f"{len(padded) / len(wastes):.0%}", f"{sum(padded) / len(padded) - 1:.0%}"
        yield (
            f"`{config}`",
            cfg.train_dataloader.batch_size,
            len(buckets.seen),
            len(buckets.chosen),
            *shares,
        )
