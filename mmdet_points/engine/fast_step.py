"""A GPU's training step: compiled where that pays, replayed as a CUDA graph, and in parts if
memory is short. Each of these may fail, and the step then goes the plain way."""

import logging
import math
from collections.abc import Hashable
from functools import partial
from typing import Any

import torch
import torch._dynamo
import torch.nn.functional as F
from mmengine.dist import get_world_size
from mmengine.logging import print_log
from torch import Tensor

from ..errors import UserError
from ..models.detectors import PointDetector
from ..models.ground_truth import GroundTruth
from ..ops import backend
from ..stack.cuda_graphs import GraphCache
from ..stack.devices import is_out_of_memory
from ..stack.fast_paths import FastPath, Results, fingerprint, nudged, release_memory
from ..stack.torch_features import prepare_compiler
from ..stack.waits import Watch
from .buckets import MAX_SHAPES, EveryShape, Shape, ShapeBuckets
from .gradients import STEPS, Differentiation

SIGHTINGS = 3  # by then the optimiser has its state, and the kernels have been tried
# Before 2.5, a compiled function is tied to the very tensors that it first saw as weights.
COMPILER_OBSTACLE = (
    "PyTorch is older than 2.5" if torch.__version__ < "2.5" else backend.TRITON_OBSTACLE
)
_NO_MEMORY = "the GPU ran out of memory"


def object_slots(count: int) -> int:
    """16, 64, 256, ...: each count of slots is one more CUDA graph, but no more compiling."""
    slots = 16
    while slots < count:
        slots *= 4
    return slots


class Compilation(FastPath):
    """A detector's network, targets and losses as one `torch.compile` graph for each bucket."""

    def __init__(
        self, detector: PointDetector, buckets: ShapeBuckets | EveryShape, **options: Any
    ) -> None:
        super().__init__("compiling the step", STEPS)
        prepare_compiler(MAX_SHAPES)
        self.buckets, self.checked = buckets, set[Hashable]()
        self.has_run = False
        # With eager's own random numbers, a step with dropout can be compared.
        options = options or dict(options=dict(fallback_random=True))
        self._compiled = torch.compile(detector.tensor_losses, dynamic=False, **options)

    def losses(self, images: Tensor, truth: GroundTruth) -> dict[str, Tensor]:
        for tensor in truth.by_object():
            torch._dynamo.maybe_mark_dynamic(tensor, 1)
        return self._compiled(images, truth)

    def check(
        self, plain: Differentiation, images: Tensor, truth: GroundTruth, scale: Tensor
    ) -> None:
        self.has_run = True
        with plain.undone():
            expected = plain(images, truth, scale)
        with plain.undone():
            noisy = plain(nudged(images, plain.detector.compute_dtype), truth, scale)
        if not STEPS.can_judge(noisy, expected):
            return
        print_log("Compiling the step for {0} x {2} x {3}.".format(*images.shape), "current")
        with plain.undone():
            self.require_agreement(plain(images, truth, scale, self.losses), expected, noisy)
        self.checked.add(images.shape)


class FastStep:
    """Takes the place of a detector's `tensor_losses` in training, as its `fast_step`.

    Args:
        loss_scaler: The optimiser's, if it has one.
        may_split: Whether a batch that does not fit in memory is run in parts.
    """

    def __init__(
        self,
        detector: PointDetector,
        compilation: Compilation | None = None,
        loss_scaler: Any = None,
        may_split: bool = True,
    ) -> None:
        self.detector, self.compilation = detector, compilation
        self.loss_scaler, self.may_split = loss_scaler, may_split
        self.plain, self._made_for = Differentiation(detector), fingerprint(detector)
        self.graphs = GraphCache(
            "replaying the step", STEPS, SIGHTINGS, undone=lambda: self.plain.undone()
        )
        self.most_images: int | None = None  # in a part
        self._is_known_to_be_local = get_world_size() == 1

    def __call__(self, images: Tensor, truth: GroundTruth) -> dict[str, Tensor]:
        if (now := fingerprint(self.detector)) != self._made_for:  # as when a hook thaws a layer
            self.plain, self._made_for = Differentiation(self.detector), now
            self.graphs.clear()
        scale = images.new_ones(())
        scale = scale if self.loss_scaler is None else self.loss_scaler.scale(scale)
        # Once a step, whatever has failed here, since the processes choose the buckets together.
        shape = len(images), *images.shape[2:]
        bucket = self.compilation and self.compilation.buckets.fit(shape)  # type: ignore[arg-type]
        run = self._within_memory if self._is_known_to_be_local else self._watched
        return self.plain.attached(run(images, truth, scale, bucket), scale)

    def _watched(self, *step: Any) -> Results:
        """A step that talks to other processes, as SyncBatchNorm does, cannot be tried out or run
        again in one of them alone."""
        with Watch() as watch:
            results = self._within_memory(*step)
        self._is_known_to_be_local = not watch.collectives
        if watch.collectives:
            self.detector.fast_step = None
            print_log("Not replaying the step: it exchanges values between processes.", "current")
        return results

    def _within_memory(self, images: Tensor, *others: Any) -> Results:
        while True:
            try:
                return self._in_parts(images, *others)
            except RuntimeError as error:
                if not is_out_of_memory(error) or not self._make_room(len(images)):
                    raise
            release_memory()

    def _make_room(self, batch_size: int) -> bool:
        held = [g for g in (self.graphs, self.detector.fast_prediction.graphs) if g.graphs]
        if held:
            held[-1].give_up(_NO_MEMORY)
            return True
        if (compilation := self.compilation) and compilation.has_run and not compilation.problem:
            compilation.give_up(_NO_MEMORY)  # it pads the images, and its check takes memory too
            return True
        if not self.may_split:
            return False
        if (tried := min(self.most_images or batch_size, batch_size)) == 1:
            raise UserError(
                "The GPU has too little free memory to train on even one image. Use smaller images "
                "or a smaller model, or close other programs that use it."
            )
        self.most_images = math.ceil(tried / 2)
        message = (
            f"The GPU ran out of memory on {tried} images. Each batch of {batch_size} now runs "
            f"{self.most_images} at a time, and the gradients are accumulated."
        )
        print_log(message, "current", logging.WARNING)
        return True

    def _in_parts(
        self, images: Tensor, truth: GroundTruth, scale: Tensor, bucket: Shape | None
    ) -> Results:
        size = self.most_images or len(images)
        if len(images) <= size:
            return self._fastest(images, truth, scale, bucket)
        total: Results = {}
        for start in range(0, len(images), size):
            part = slice(start, start + size)
            share = len(images[part]) / len(images)
            results = self._fastest(images[part], truth.of_images(part), scale, bucket)
            for name in list(results):
                values = results.pop(name).mul_(share)
                total[name] = total[name].add_(values) if name in total else values
        return total

    def _fastest(
        self, images: Tensor, truth: GroundTruth, scale: Tensor, bucket: Shape | None
    ) -> Results:
        padded = truth.with_slots(object_slots(truth.boxes.shape[1]))
        results = None
        if bucket and (compilation := self.compilation) and not compilation.problem:
            results = compilation.attempt(
                lambda: self._compiled(compilation, _padded_to(images, bucket), padded, scale),
                raises=is_out_of_memory,
            )
            if compilation.problem:
                self.graphs.clear()  # no batch will replay them
        results = results or self._replayed(self.plain, (images, padded, scale), "plain")
        return results or self.plain(images, truth, scale)

    def _compiled(self, compilation: Compilation, *inputs: Any) -> Results | None:
        if inputs[0].shape not in compilation.checked:
            self.graphs.clear()  # which leaves the comparison their memory
            compilation.check(self.plain, *inputs)
        if inputs[0].shape not in compilation.checked:
            return None
        compiled = partial(self.plain, losses=compilation.losses)
        return self._replayed(compiled, inputs, "compiled") or compiled(*inputs)

    def _replayed(self, function: Any, inputs: tuple[Any, ...], kind: str) -> Results | None:
        if not (self.detector.cuda_graphs and inputs[0].is_cuda):
            return None
        return self.graphs.replay(function, inputs, kind, uncompiled=self.plain)


def _padded_to(images: Tensor, bucket: Shape) -> Tensor:
    margins = 0, bucket[2] - images.shape[3], 0, bucket[1] - images.shape[2]
    return F.pad(images, margins).contiguous(memory_format=torch.channels_last)
