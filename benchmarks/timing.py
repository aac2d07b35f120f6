"""What the benchmarks share. Every peer gets our commands' allocator setting, and its fastest
precision."""

import gc
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.hub import get_config
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from mmdet_points.cli.running import drop_pretrained
from mmdet_points.datasets.landmark_boxes import LandmarkBoxes
from mmdet_points.engine.buckets import ShapeBuckets
from mmdet_points.engine.compile import CompiledLosses
from mmdet_points.stack import mmcv_ext
from mmdet_points.stack.memory import keep_freed_memory

from .pages import NONE

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
DTYPES = (torch.float32, torch.float16) if GPU else (torch.float32,)
Step = Callable[[], Any]
Batch = dict[str, list[Any]]


class Unavailable(Exception):
    """This installation cannot take a measurement."""


class Cost(NamedTuple):
    milliseconds: float
    gibibytes: float  # of the GPU, at the peak


def milliseconds(step: Step, repeats: int) -> float:
    """The median after a warm-up. A GPU runs steps in bursts, as it would in training."""
    burst = 10 if GPU else 1
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        for _ in range(burst):
            step()
        if GPU:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / burst)
    return 1000 * statistics.median(times[1:])


def fastest(steps: Iterable[Step], repeats: int = 1) -> Cost | None:
    costs = []
    for step in steps:
        gc.collect()
        if GPU:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        duration = milliseconds(step, 5 if GPU else repeats)
        # Reserved, not allocated: a CUDA graph's memory does not count as allocated in a replay.
        costs.append(Cost(duration, torch.cuda.max_memory_reserved() / 2**30))
    return min(costs, default=None)


def figure(value: float | None) -> str:
    """To three digits, or all those before the point."""
    return NONE if value is None else f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def ratio(first: float | None, second: float | None) -> str:
    return f"{first / second:.1f}x" if first and second else NONE


def random_batch(count: int, height: int, width: int, objects: int = 7) -> Batch:
    """Seven objects are the mean of COCO's images."""
    torch.manual_seed(0)
    size, samples = torch.tensor([width, height]), []
    meta = dict(img_shape=(height, width), ori_shape=(height, width), scale_factor=(1, 1))
    for _ in range(count):
        corners = torch.rand(objects, 2) * size * 0.6
        boxes = torch.cat([corners, corners + 8 + torch.rand(objects, 2) * size * 0.35], 1)
        found = InstanceData(bboxes=boxes, labels=torch.zeros(objects, dtype=torch.long))
        samples.append(DetDataSample(gt_instances=found, metainfo=dict(meta, border=[0] * 4)))
    images = [torch.randint(256, (3, height, width), dtype=torch.uint8) for _ in range(count)]
    return dict(inputs=[i.pin_memory() if GPU else i for i in images], data_samples=samples)


def labelled_for(config: str, batch: Batch) -> Batch:
    """With random points within each box, or with 3D boxes, if the config's task needs them."""
    points = dict(segm=dict(contours=36), pose=dict(keypoints=17)).get(config.split("_")[1], {})
    samples = [sample.clone() for sample in batch["data_samples"]]
    for sample in samples:
        boxes, labels = sample.gt_instances.bboxes, sample.gt_instances.labels
        landmarks = {name: torch.rand(len(boxes), count, 3) for name, count in points.items()}
        for values in landmarks.values():
            values[..., :2] = boxes[:, None, :2].lerp(boxes[:, None, 2:], values[..., :2])
        in_3d = dict(
            cuboids=1 + torch.rand(len(boxes), 7),
            alphas=torch.rand(len(boxes)),
            is_to_scale=torch.ones(len(boxes), dtype=torch.bool),
        )
        boxes = LandmarkBoxes(boxes, landmarks, {}, in_3d if "_3d" in config else None)
        sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
    return dict(batch, data_samples=samples)


def built(cfg: Config) -> Any:
    """With random weights."""
    drop_pretrained(cfg.model)
    torch.manual_seed(0)
    model = MODELS.build(cfg.model).to(DEVICE)
    model.init_weights()
    return model


def training_step(model: Any, cfg: Config, batch: Batch) -> Step:
    cfg.optim_wrapper.optimizer.lr = 1e-6  # random weights must not diverge
    return partial(model.train().train_step, batch, build_optim_wrapper(model, cfg.optim_wrapper))


def compiled(model: Any) -> Any:
    """As a long run on a GPU has it."""
    if GPU:
        torch._dynamo.reset()
        buckets = ShapeBuckets(total_steps=90_000, payback_steps=0)
        model.tensor_losses = CompiledLosses(model.tensor_losses, buckets, mode="reduce-overhead")
    return model


def mended_point_assigner() -> AbstractContextManager[Any]:
    """As released, stock's fails on a GPU: it makes one index range on the CPU."""
    on_device = mock.Mock(wraps=torch, arange=partial(torch.arange, device=DEVICE), long=torch.long)
    return mock.patch("mmdet.models.task_modules.assigners.point_assigner.torch", on_device)


def stock_steps(name: str, batch: Batch) -> Iterator[Step]:
    with mended_point_assigner():
        for wrapper in ("OptimWrapper", "AmpOptimWrapper")[: len(DTYPES)]:
            cfg = stock_config(name)
            cfg.optim_wrapper.type = wrapper
            yield training_step(built(cfg), cfg, batch)


def require_compiled_mmcv() -> None:
    if not mmcv_ext.is_compiled():
        raise Unavailable("Timing stock needs compiled mmcv: see `make install-classic`.")


def stock_config(name: str) -> Config:
    require_compiled_mmcv()
    return get_config(f"mmdet::{name}")


def hardware() -> str:
    if GPU:
        return torch.cuda.get_device_name()
    described = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", described)), platform.machine())
    return f"{name}, threads: {torch.get_num_threads()}"


def set_up() -> None:
    init_default_scope("mmdet")
    MMLogger.get_current_instance().setLevel("ERROR")
    torch.backends.cudnn.benchmark = True
    keep_freed_memory()
