"""What the benchmarks share. Every peer gets our commands' allocator setting, and its fastest
precision."""

import copy
import gc
import platform
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest import mock

import torch

from mmdet_points.cli.running import drop_pretrained  # first: it supplies mmcv's operators

# isort: split
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.hub import get_config
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from mmdet_points.cli.settings import Settings
from mmdet_points.engine.compile import CompiledLosses, ShapeBuckets
from mmdet_points.stack import mmcv_ext
from mmdet_points.stack.memory import keep_freed_memory

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
DTYPES = (torch.float32, torch.float16) if GPU else (torch.float32,)
OBJECTS = 7  # COCO's mean for an image
Step = Callable[[], Any]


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


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def random_batch(count: int, height: int, width: int) -> dict[str, list[Any]]:
    torch.manual_seed(0)
    size, samples = torch.tensor([width, height]), []
    meta = dict(
        img_shape=(height, width), ori_shape=(height, width), scale_factor=(1, 1), border=[0] * 4
    )
    for _ in range(count):
        corners = torch.rand(OBJECTS, 2) * size * 0.6
        boxes = torch.cat([corners, corners + 8 + torch.rand(OBJECTS, 2) * size * 0.35], 1)
        objects = InstanceData(bboxes=boxes, labels=torch.randint(80, (OBJECTS,)))
        samples.append(DetDataSample(gt_instances=objects, metainfo=meta))
    images = [torch.randint(256, (3, height, width), dtype=torch.uint8) for _ in range(count)]
    return dict(inputs=[i.pin_memory() if GPU else i for i in images], data_samples=samples)


def training_step(cfg: Config, batch: dict[str, list[Any]]) -> tuple[Any, Step]:
    drop_pretrained(cfg.model)
    cfg.optim_wrapper.optimizer.lr = 1e-6  # random weights must not diverge
    torch.manual_seed(0)
    model = MODELS.build(cfg.model).to(DEVICE).train()
    model.init_weights()
    return model, partial(model.train_step, batch, build_optim_wrapper(model, cfg.optim_wrapper))


def our_steps(config: str, batch: dict[str, list[Any]], *options: str) -> Iterator[Step]:
    model, step = training_step(Settings(config, list(options)).cfg, batch)
    if GPU:
        torch._dynamo.reset()
        buckets = ShapeBuckets(total_steps=90_000, payback_steps=0)
        model.tensor_losses = CompiledLosses(model.tensor_losses, buckets, mode="reduce-overhead")
    yield step


def stock_steps(config: str, batch: dict[str, list[Any]]) -> Iterator[Step]:
    cfg = stock_config(config)
    # As released, stock's PointAssigner fails on a GPU: it makes one index range on the CPU.
    on_device = mock.Mock(wraps=torch, arange=partial(torch.arange, device=DEVICE), long=torch.long)
    with mock.patch("mmdet.models.task_modules.assigners.point_assigner.torch", on_device):
        for wrapper in ("OptimWrapper", "AmpOptimWrapper")[: len(DTYPES)]:
            cfg.optim_wrapper.type = wrapper
            yield training_step(copy.deepcopy(cfg), batch)[1]


def stock_config(name: str) -> Config:
    if not mmcv_ext.is_compiled():
        raise SystemExit("Timing stock needs compiled mmcv: see `make install-classic`.")
    return get_config(f"mmdet::{name}")


def predictions(cfg: Config, batch: dict[str, list[Any]], is_stock: bool = False) -> Iterator[Step]:
    """With random weights. Ours chooses its own precision."""
    drop_pretrained(cfg.model)
    torch.manual_seed(0)
    model = MODELS.build(cfg.model).to(DEVICE).eval()
    model.init_weights()

    def predict(in_half: bool) -> None:
        with torch.no_grad(), torch.autocast("cuda", enabled=in_half) if GPU else nullcontext():
            model.test_step(batch)

    return (
        partial(predict, in_half) for in_half in (False, True)[: len(DTYPES) if is_stock else 1]
    )


def fastest(steps: Iterator[Step], repeats: int = 1) -> tuple[float, float]:
    """Milliseconds and peak GPU memory, in GiB, of the fastest setting."""
    results = []
    for step in steps:
        gc.collect()
        if GPU:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        duration = milliseconds(step, 5 if GPU else repeats)
        # Reserved, not allocated: a CUDA graph's memory does not count as allocated in a replay.
        results.append((duration, torch.cuda.max_memory_reserved() / 2**30))
    return min(results)


def print_comparison_header(title: str, peer: str = "Stock") -> None:
    memory = (f"{peer}, GiB", "Ours, GiB") if GPU else ()
    print_header(title, f"{peer}, ms", "Ours, ms", "Gain", *memory)


def compare(
    label: str, peer_steps: Iterator[Step], own_steps: Iterator[Step], repeats: int = 1
) -> None:
    (peer, peer_memory), (own, own_memory) = (fastest(s, repeats) for s in (peer_steps, own_steps))
    memory = (f"{peer_memory:.1f}", f"{own_memory:.1f}") if GPU else ()
    print_row(label, f"{peer:.1f}", f"{own:.1f}", f"{peer / own:.1f}x", *memory)


def set_up() -> None:
    init_default_scope("mmdet")
    MMLogger.get_current_instance().setLevel("ERROR")
    torch.backends.cudnn.benchmark = True
    keep_freed_memory()
    cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    print(f"{torch.cuda.get_device_name() if GPU else cpu}, torch {torch.__version__}")
