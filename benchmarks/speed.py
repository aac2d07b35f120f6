"""Times our deformable convolution and training step beside stock's, and prints Markdown tables.

    python benchmarks/speed.py [operator] [step] [--batch-sizes 2 8] [--size 800 1344]

Stock needs compiled mmcv to be itself; without it, only torchvision's operator is a peer.
Every peer gets the allocator setting that our commands use, and its fastest precision.
"""

import argparse
import copy
import gc
import platform
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
import torchvision

from mmdet_points.cli.running import drop_pretrained  # first: it supplies mmcv's operators

# isort: split
import mmcv.ops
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
from mmdet_points.ops import deform_conv2d
from mmdet_points.stack import mmcv_ext
from mmdet_points.stack.memory import keep_freed_memory

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
DTYPES = (torch.float32, torch.float16) if GPU else (torch.float32,)
OPERATOR_SHAPES = (
    [(2, 256, 100, 168), (8, 256, 100, 168), (16, 64, 128, 128)]
    if GPU
    else [(1, 256, 50, 84), (2, 64, 64, 64), (2, 256, 100, 168), (1, 512, 13, 21)]
)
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


def operator_time(operator: Callable[..., torch.Tensor], shape: tuple[int, ...]) -> float:
    batch, channels, height, width = shape
    layout = torch.channels_last if operator is deform_conv2d else torch.contiguous_format

    def time_in(dtype: torch.dtype) -> float:
        torch.manual_seed(0)
        input, offset, weight, grad = (
            (torch.randn(size, device=DEVICE) * scale).to(dtype, memory_format=layout)
            for size, scale in (
                (shape, 1),
                ((batch, 18, height, width), 3),
                ((channels, channels, 3, 3), 0.01),
                (shape, 1),
            )
        )
        leaves = [tensor.requires_grad_() for tensor in (input, offset, weight)]
        return milliseconds(
            lambda: torch.autograd.grad(operator(*leaves, padding=1), leaves, grad), repeats=3
        )

    return min(map(time_in, DTYPES))


def mmcv_operator(*tensors: torch.Tensor, padding: int) -> torch.Tensor:
    return mmcv.ops.deform_conv2d(*tensors, 1, padding)


def compare_operators() -> None:
    peers = dict(torchvision=torchvision.ops.deform_conv2d)
    if mmcv_ext.is_compiled():
        peers["mmcv"] = mmcv_operator
    print_header("3x3, forward + backward", *(f"{name}, ms" for name in (*peers, "ours")), "Gain")
    for shape in OPERATOR_SHAPES:
        *theirs, ours = (operator_time(op, shape) for op in (*peers.values(), deform_conv2d))
        times = (f"{value:.{2 if GPU else 0}f}" for value in (*theirs, ours))
        print_row(" x ".join(map(str, shape)), *times, f"{min(theirs) / ours:.1f}x")


def random_batch(count: int, height: int, width: int) -> dict[str, list[Any]]:
    torch.manual_seed(0)
    size, samples = torch.tensor([width, height]), []
    for _ in range(count):
        corners = torch.rand(OBJECTS, 2) * size * 0.6
        boxes = torch.cat([corners, corners + 8 + torch.rand(OBJECTS, 2) * size * 0.35], 1)
        objects = InstanceData(bboxes=boxes, labels=torch.randint(80, (OBJECTS,)))
        samples.append(DetDataSample(gt_instances=objects, metainfo={"img_shape": (height, width)}))
    images = [torch.randint(256, (3, height, width), dtype=torch.uint8) for _ in range(count)]
    return dict(inputs=[i.pin_memory() if GPU else i for i in images], data_samples=samples)


def training_step(cfg: Config, batch: dict[str, list[Any]]) -> tuple[Any, Step]:
    drop_pretrained(cfg.model)
    cfg.optim_wrapper.optimizer.lr = 1e-6  # random weights must not diverge
    torch.manual_seed(0)
    model = MODELS.build(cfg.model).to(DEVICE).train()
    model.init_weights()
    return model, partial(model.train_step, batch, build_optim_wrapper(model, cfg.optim_wrapper))


def our_steps(config: str, batch: dict[str, list[Any]]) -> Iterator[Step]:
    model, step = training_step(Settings(config, []).cfg, batch)
    if GPU:
        torch._dynamo.reset()
        buckets = ShapeBuckets(total_steps=90_000, payback_steps=0)
        model.tensor_losses = CompiledLosses(model.tensor_losses, buckets, mode="reduce-overhead")
    yield step


def stock_steps(batch: dict[str, list[Any]]) -> Iterator[Step]:
    cfg = get_config("mmdet::reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py")
    # As released, stock's PointAssigner fails on a GPU: it makes one index range on the CPU.
    on_device = mock.Mock(wraps=torch, arange=partial(torch.arange, device=DEVICE), long=torch.long)
    with mock.patch("mmdet.models.task_modules.assigners.point_assigner.torch", on_device):
        for wrapper in ("OptimWrapper", "AmpOptimWrapper")[: len(DTYPES)]:
            cfg.optim_wrapper.type = wrapper
            yield training_step(copy.deepcopy(cfg), batch)[1]


def fastest(steps: Iterator[Step]) -> tuple[float, float]:
    """Milliseconds and peak GPU memory, in GiB, of the fastest setting."""
    results = []
    for step in steps:
        gc.collect()
        if GPU:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        duration = milliseconds(step, repeats=5 if GPU else 1)
        # Reserved, not allocated: a CUDA graph's memory does not count as allocated in a replay.
        results.append((duration, torch.cuda.max_memory_reserved() / 2**30))
    return min(results)


def compare_steps(batch_sizes: list[int], height: int, width: int) -> None:
    if not mmcv_ext.is_compiled():
        raise SystemExit("Timing stock's step needs compiled mmcv: see `make install-classic`.")
    memory = ("Stock, GiB", "Ours, GiB") if GPU else ()
    print_header("RepPoints R-50 training step", "Stock, ms", "Ours, ms", "Gain", *memory)
    for count in batch_sizes:
        batch = random_batch(count, height, width)
        (stock, stock_memory), (ours, our_memory) = map(
            fastest, (stock_steps(batch), our_steps("reppoints_r50_fpn.py", batch))
        )
        cells = (f"{stock:.0f}", f"{ours:.0f}", f"{stock / ours:.1f}x")
        memory = (f"{stock_memory:.1f}", f"{our_memory:.1f}") if GPU else ()
        print_row(f"{count} x {height} x {width}", *cells, *memory)


def set_up() -> None:
    init_default_scope("mmdet")
    MMLogger.get_current_instance().setLevel("ERROR")
    torch.backends.cudnn.benchmark = True
    keep_freed_memory()
    cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    print(f"{torch.cuda.get_device_name() if GPU else cpu}, torch {torch.__version__}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["operator", "step"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[2, 8])
    parser.add_argument("--size", nargs=2, type=int, default=[800, 1344], metavar=("H", "W"))
    arguments = parser.parse_args()

    set_up()
    if "operator" in arguments.parts:
        compare_operators()
    if "step" in arguments.parts:
        compare_steps(arguments.batch_sizes, *arguments.size)


if __name__ == "__main__":
    main()
