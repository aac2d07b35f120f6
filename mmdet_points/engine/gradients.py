"""A step's losses and their gradient in one call, with no part in the caller's autograd graph.

Such a call can be captured, compared and tried again. Whatever goes wrong in it, neither the
gradients so far nor the other processes have seen any of it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..models.detectors import PointDetector
from ..models.ground_truth import GroundTruth
from ..stack.fast_paths import Results, Yardstick, relative_gap

Losses = Callable[[Tensor, GroundTruth], dict[str, Tensor]]

_ALIGNMENT = 4  # floats; fused optimisers then load sixteen bytes at a time


def _gaps(actual: Results, expected: Results) -> dict[str, float]:
    return {name: relative_gap(actual[name], values) for name, values in expected.items()}


# A GPU adds gradients in no fixed order, and in half precision.
STEPS = Yardstick(_gaps, dict(losses=0.01, gradients=0.05))


class Differentiation:
    """Gives `losses`, one for each of `names`, and `gradients`: all weights' in one flat tensor."""

    def __init__(self, detector: PointDetector) -> None:
        self.detector, self.names = detector, list[str]()
        self._both_passes = _BothPasses(detector)
        self.weights = {n: w for n, w in self._both_passes.named_parameters() if w.requires_grad}
        sizes = [math.ceil(w.numel() / _ALIGNMENT) * _ALIGNMENT for w in self.weights.values()]
        *starts, self._size = accumulate(sizes, initial=0)
        self._places = {
            name: (weight.shape, torch.empty_like(weight, device="meta").stride(), start)
            for (name, weight), start in zip(self.weights.items(), starts, strict=True)
        }
        self._reached: list[str] = []  # a weight that no loss reads must get no gradient

    def __call__(
        self, images: Tensor, truth: GroundTruth, scale: Tensor, losses: Losses | None = None
    ) -> Results:
        """The gradients are of the total loss times `scale`."""
        # A weight's own autograd node carries DDP's hooks, and belongs to a stream outside a
        # capture. An alias has the same memory and neither of those.
        aliases = {name: nn.Parameter(weight.detach()) for name, weight in self.weights.items()}
        arguments = losses or self.detector.tensor_losses, images, truth, scale
        named = functional_call(self._both_passes, aliases, arguments)  # type: ignore[arg-type]
        found = {name: alias.grad for name, alias in aliases.items() if alias.grad is not None}
        self.names, self._reached = list(named), list(found)
        gradients = images.new_zeros(self._size, dtype=torch.float32)
        torch._foreach_copy_(self._by_weight(gradients), list(found.values()))
        return dict(losses=torch.stack(list(named.values())), gradients=gradients)

    def _by_weight(self, gradients: Tensor) -> list[Tensor]:
        return [gradients.as_strided(*self._places[name]) for name in self._reached]

    def attached(self, results: Results, scale: Tensor) -> dict[str, Tensor]:
        """The losses by name. A backward pass from their total hands over the gradients."""
        gradients = results["gradients"]

        def slopes_of_weights(slopes: Tensor) -> list[Tensor]:
            # The gradients are those of the plain sum. For any other, none is better than wrong.
            summed = torch.stack([slopes[at] for at, n in enumerate(self.names) if "loss" in n])
            slope = torch.where((summed == summed[0]).all(), summed[0], torch.nan)
            return self._by_weight(gradients.mul_(slope / scale))

        weights = (self.weights[name] for name in self._reached)
        losses = _KnownGradient.apply(slopes_of_weights, results["losses"], *weights)
        return dict(zip(self.names, losses.unbind(), strict=True))

    @contextmanager
    def undone(self) -> Iterator[None]:
        """A trial run leaves no trace in BatchNorm's statistics, or in the random numbers."""
        buffers, device = list(self.detector.buffers()), self.detector.data_preprocessor.mean.device
        before = [values.clone() for values in buffers]
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                yield
        finally:
            for values, saved in zip(buffers, before, strict=True):
                values.copy_(saved)


class _BothPasses(nn.Module):
    """One call, since gradient checkpointing reads the weights again on the way back."""

    def __init__(self, detector: PointDetector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, losses: Losses, images: Tensor, truth: GroundTruth, scale: Tensor) -> Results:
        with self.detector.autocast():
            named = losses(images, truth)
        with torch.autocast(images.device.type, enabled=False):
            total, reduced = self.detector.parse_losses(named)
            (total * scale).backward()
        return {name: reduced[name].detach().float() for name in named}


class _KnownGradient(torch.autograd.Function):
    """Gives the losses. A function gives the weights' slopes from theirs."""

    @staticmethod
    def forward(ctx: Any, function: Callable[[Tensor], Any], losses: Tensor, *_: Tensor) -> Tensor:
        ctx.function = function
        return losses.clone()

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *vars(ctx).pop("function")(slopes)  # it works in place, so only once
