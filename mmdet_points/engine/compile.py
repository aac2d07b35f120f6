"""Runs the network and its losses as one compiled graph, replayed as a CUDA graph on a GPU."""

import logging
from collections.abc import Callable

import torch
import torch._dynamo
import torch.nn.functional as F
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.logging import print_log
from mmengine.runner import Runner
from torch import Tensor

from ..models.ground_truth import GroundTruth
from ..ops import backend
from ..stack.distributed import unwrapped
from ..stack.torch_features import prepare_compiler
from .buckets import MAX_SHAPES, ShapeBuckets

Losses = Callable[[Tensor, GroundTruth], dict[str, Tensor]]


def object_slots(count: int) -> int:
    """16, 64, 256, ...: each count of slots is one more CUDA graph, but no more compiling."""
    slots = 16
    while slots < count:
        slots *= 4
    return slots


class CompiledLosses:
    def __init__(self, eager: Losses, buckets: ShapeBuckets, **options: object) -> None:
        prepare_compiler(MAX_SHAPES)
        self.eager, self.buckets = eager, buckets
        self.compiled: Losses | None = torch.compile(eager, dynamic=False, **options)  # type: ignore[call-overload]

    def __call__(self, images: Tensor, truth: GroundTruth) -> dict[str, Tensor]:
        batch, _, height, width = images.shape
        bucket = self.buckets.fit((batch, height, width))
        if bucket is None or self.compiled is None:
            return self.eager(images, truth)
        images = F.pad(images, (0, bucket[2] - width, 0, bucket[1] - height))
        truth = truth.with_slots(object_slots(truth.boxes.shape[1]))
        for tensor in truth.by_object():
            torch._dynamo.maybe_mark_dynamic(tensor, 1)
        torch.compiler.cudagraph_mark_step_begin()
        try:
            return self.compiled(images.contiguous(memory_format=torch.channels_last), truth)
        except Exception as error:  # one that is not the compiler's comes again, uncompiled
            _go_on_uncompiled(repr(error)[:200], logging.WARNING)
            self.compiled = None
            return self.eager(images, truth)


@HOOKS.register_module()
class CompileHook(Hook):
    """Compiles a `PointDetector`'s training step wherever that pays.

    Args:
        payback_steps: A shape is compiled if the run is expected to bring it this often again.
            Compiling takes about a minute, and saves about 20 ms a step.
    """

    def __init__(self, payback_steps: int = 3000) -> None:
        self.payback_steps = payback_steps

    def before_train(self, runner: Runner) -> None:
        detector, steps = unwrapped(runner.model), runner.max_iters - runner.iter
        if obstacle := self.obstacle(detector.data_preprocessor.device, steps):
            return _go_on_uncompiled(obstacle)
        # Splitting the graph at DDP's buckets would cost more launches than overlap saves.
        torch._dynamo.config.optimize_ddp = False
        buckets = ShapeBuckets(steps, self.payback_steps)
        options = self.compiler_options(runner)
        detector.tensor_losses = CompiledLosses(detector.tensor_losses, buckets, **options)
        runner.logger.info("Shapes that come often enough will be compiled, a minute or so each.")

    def obstacle(self, device: torch.device, steps: int) -> str | None:
        if device.type != "cuda":
            return "there is no CUDA device"
        if backend.TRITON_OBSTACLE:
            return f"{backend.TRITON_OBSTACLE}, so the operators are the portable ones"
        return f"{steps} steps would not pay for it" if steps <= self.payback_steps else None

    def compiler_options(self, runner: Runner) -> dict[str, object]:
        # A replay overwrites the gradients of the one before, so they could not accumulate.
        accumulates = runner.optim_wrapper._accumulative_counts > 1
        return dict(mode="default" if accumulates else "reduce-overhead")


def _go_on_uncompiled(reason: str, level: int = logging.INFO) -> None:
    print_log(f"Not compiling the step: {reason}.", "current", level)
