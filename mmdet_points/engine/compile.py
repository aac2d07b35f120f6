"""Runs the network and its losses as one compiled graph, replayed as a CUDA graph on a GPU."""

import logging
from collections import Counter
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
from ..stack.torch_features import compile_backward_eagerly

Losses = Callable[[Tensor, GroundTruth], dict[str, Tensor]]
Shape = tuple[int, int, int]  # batch size, height, width

MAX_SHAPES = 8  # dynamo's own limit on the versions of one function
MAX_WASTE = 1.25  # of the pixels that a batch needs
_SIGHTINGS = 3  # before a shape's share of the run is estimated


class ShapeBuckets:
    """Picks the few padded shapes that are worth a compilation, from those that the run brings."""

    def __init__(self, total_steps: int, payback_steps: int) -> None:
        self.total_steps, self.payback_steps = total_steps, payback_steps
        self.chosen: list[Shape] = []
        self.seen: Counter[Shape] = Counter()

    def fit(self, shape: Shape) -> Shape | None:
        """The bucket to pad a batch to, or None if it is to run uncompiled."""
        self.seen[shape] += 1
        fitting = [bucket for bucket in self.chosen if _holds(bucket, shape)]
        if fitting:
            return min(fitting, key=lambda bucket: bucket[1] * bucket[2])
        steps = self.seen.total()
        served = sum(
            count
            for other, count in self.seen.items()
            if _holds(shape, other) and not any(_holds(bucket, other) for bucket in self.chosen)
        )
        pays = served / steps * (self.total_steps - steps) >= self.payback_steps
        if served < _SIGHTINGS or not pays or len(self.chosen) == MAX_SHAPES:
            return None
        self.chosen.append(shape)
        return shape


def _holds(bucket: Shape, shape: Shape) -> bool:
    is_inside = bucket[0] == shape[0] and bucket[1] >= shape[1] and bucket[2] >= shape[2]
    return is_inside and bucket[1] * bucket[2] <= MAX_WASTE * shape[1] * shape[2]


def object_slots(count: int) -> int:
    """16, 64, 256, ...: each count of slots is one more CUDA graph, but no more compiling."""
    slots = 16
    while slots < count:
        slots *= 4
    return slots


class CompiledLosses:
    def __init__(self, eager: Losses, buckets: ShapeBuckets, **options: object) -> None:
        compile_backward_eagerly()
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
        detector = getattr(runner.model, "module", runner.model)
        steps = runner.max_iters - runner.iter
        if detector.data_preprocessor.device.type != "cuda":
            _go_on_uncompiled("there is no CUDA device")
        elif backend.TRITON_OBSTACLE:
            _go_on_uncompiled(f"{backend.TRITON_OBSTACLE}, so the operators are the portable ones")
        elif steps <= self.payback_steps:
            _go_on_uncompiled(f"{steps} steps would not pay for it")
        else:
            # Splitting the graph at DDP's buckets would cost more launches than overlap saves.
            torch._dynamo.config.optimize_ddp = False
            # A replay overwrites the gradients of the one before, so they could not accumulate.
            accumulates = runner.optim_wrapper._accumulative_counts > 1
            detector.tensor_losses = CompiledLosses(
                detector.tensor_losses,
                ShapeBuckets(steps, self.payback_steps),
                mode="default" if accumulates else "reduce-overhead",
            )
            runner.logger.info("Compiling the step: the first batches of each shape are slow.")


def _go_on_uncompiled(reason: str, level: int = logging.INFO) -> None:
    print_log(f"Not compiling the step: {reason}.", "current", level)
