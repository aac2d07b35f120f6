"""One model's training step and prediction, by each way that the device has."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from mmengine.config import Config

from ..stack import mmcv_ext
from ..stack.fast_paths import FastPath, relative_gap
from ..stack.files import SHIPPED_CONFIGS
from . import floor, peers
from .bench import Batch, Bench, Cost, Step, labelled_for
from .findings import Finding

_LOSS_TOLERANCE = 0.05  # in half precision, a location near a threshold may match another object


@dataclass
class ModelCheck:
    bench: Bench
    name: str  # of a shipped config
    shape: tuple[int, int, int]  # of a training batch
    repeats: int = 1

    @cached_property
    def cfg(self) -> Config:
        return Config.fromfile(SHIPPED_CONFIGS / f"{self.name}.py")

    @cached_property
    def batch(self) -> Batch:
        return labelled_for(self.name, self.bench.random_batch(*self.shape))

    @cached_property
    def beside_the_step(self) -> dict[str, Any]:
        """The times that every way to take a step is held against."""
        batch = self.bench.random_batch(*self.shape)
        return dict(
            plain_ms=self._step(precision="fp32", fast=False)[0].milliseconds,
            mmdetection_ms=self._peer_ms(peers.training_steps(self.bench, self.name, batch)),
        )

    def steps(self) -> Iterator[Finding]:
        """In the device's own precision, and on a GPU also as a short run takes it."""
        least = self._cost(floor.training_step(self.bench, self.cfg, self.batch)).milliseconds
        precision, gap = self._precision_gap()
        row = self._row(f"step, {precision}", self._step(fast=False)[0], least)
        yield replace(row, gap=gap, outcome="ok" if gap <= _LOSS_TOLERANCE else "failed")
        if self.bench.is_gpu:
            cost, step = self._step()
            yield _judged(self._row("step, replayed", cost, least), step.graphs)

    def compiled_step(self) -> Iterator[Finding]:
        torch._dynamo.reset()
        least = self._cost(floor.training_step(self.bench, self.cfg, self.batch, compiled=True))
        cost, step = self._step(compiled=True)
        row = self._row("step, compiled", cost, least.milliseconds)
        yield _judged(row, step.compilation, step.graphs)

    def prediction(self) -> Iterator[Finding]:
        """Of one image, with decoding and NMS."""
        image = self.bench.random_batch(1, *self.shape[1:])
        model = self.bench.built(self.cfg).eval()
        model.bbox_head.test_cfg.flip = self.cfg.model.test_cfg.flip = False
        predict = torch.no_grad()(lambda: model.test_step(image))
        row = Finding(self.name, "prediction")
        row.floor_ms = self._cost(floor.prediction(self.bench, self.cfg, image)).milliseconds
        row.mmdetection_ms = self._peer_ms(peers.predictions(self.bench, self.name, image))
        row.ms, row.gibibytes = self._cost(predict)
        if self.bench.is_gpu:
            row = _judged(row, model.fast_prediction.folding, model.fast_prediction.graphs)
            model.cuda_graphs = False
            row.plain_ms = self._cost(predict).milliseconds
        yield row

    def _precision_gap(self) -> tuple[str, float]:
        """Of the losses, from those in float32."""
        model, losses = self.bench.built(self.cfg).train(), []
        data = model.data_preprocessor(self.batch, True)
        for model.precision in ("fp32", "auto"):
            with torch.no_grad():
                named = model.parse_losses(model(**data, mode="loss"))[1]
            losses.append(torch.stack(list(named.values())))
        return str(model.compute_dtype).removeprefix("torch."), relative_gap(losses[1], losses[0])

    def _step(self, precision: str = "auto", fast: bool = True, **how: bool) -> tuple[Cost, Any]:
        model = self.bench.built(self.cfg, precision=precision)
        step = self.bench.training_step(model, self.cfg, self.batch, fast, **how)
        return self._cost(step), model.fast_step

    def _row(self, check: str, cost: Cost, floor_ms: float) -> Finding:
        own: Any = dict(ms=cost.milliseconds, gibibytes=cost.gibibytes, floor_ms=floor_ms)
        return Finding(self.name, check, **own, **self.beside_the_step)

    def _cost(self, step: Step) -> Cost:
        return self.bench.cost(step, self.repeats)

    def _peer_ms(self, steps: Iterator[Step]) -> float | None:
        is_there = self.name in peers.PEERS and mmcv_ext.is_compiled()
        cost = self.bench.fastest(steps, self.repeats) if is_there else None
        return cost.milliseconds if cost else None


def _judged(row: Finding, *paths: FastPath) -> Finding:
    row.gap = max((gap for path in paths for gap in path.gaps.values()), default=None)
    for path in paths:
        if path.problem:
            outcome: Any = "failed" if path.is_faulty else "unused"
            return replace(row, outcome=outcome, note=f"Not {path.doing}: {path.problem}")
        if not path.gaps:
            return replace(row, outcome="unused", note=f"Not {path.doing} within so few steps")
    return row
