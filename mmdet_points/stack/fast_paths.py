"""What every fast path does alike: it proves itself against the plain one, or steps aside."""

import gc
import logging
import math
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

import torch
from mmengine.logging import print_log
from torch import Tensor, nn

from .devices import is_out_of_memory

Results = dict[str, Tensor]
T = TypeVar("T")

_NOISE_MARGIN = 3  # one sample of the noise may well be a low one


class Unusable(Exception):
    """Says why a fast path must not be used."""


class Yardstick(NamedTuple):
    """How far two results lie apart, by several measures, and how far they may."""

    gaps: Callable[[Results, Results], dict[str, float]]  # of the actual from the expected
    tolerances: Mapping[str, float]

    def can_judge(self, actual: Results, expected: Results) -> bool:
        """Not on a batch whose values overflow, as some do in fp16."""
        return all(map(math.isfinite, self.gaps(actual, expected).values()))


def relative_gap(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-12))


def nudged(images: Tensor, dtype: torch.dtype) -> Tensor:
    """The same images to within a rounding error. What they change in a result is its noise."""
    return images * (1 + max(torch.finfo(dtype).eps, torch.finfo(torch.float16).eps))


class FastPath:
    """Is used until it first fails or disagrees.

    Args:
        doing: Completes the log line "Not ...", as in "Not compiling the step".
    """

    def __init__(self, doing: str, yardstick: Yardstick) -> None:
        self.doing, self.yardstick = doing, yardstick
        self.problem: str | None = None
        self.gaps: dict[str, float] = {}  # at the last comparison
        self.is_faulty = False  # whether it crashed or disagreed, and did not just not apply

    def clear(self) -> None:
        """Lets go of all that it holds on the device."""

    def attempt(
        self, work: Callable[[], T], raises: Callable[[Exception], bool] = lambda _: False
    ) -> T | None:
        """Gives None where the caller must take the plain path. An error that is not the fast
        path's own will come again there, and those that `raises` picks are the caller's."""
        if self.problem is not None:
            return None
        try:
            return work()
        except Exception as error:
            if raises(error):
                raise
            problem = summary_of(error)
            self.is_faulty |= not (isinstance(error, Unusable) or is_out_of_memory(error))
        self.give_up(problem)  # only here has the traceback let go of its tensors
        return None

    def give_up(self, problem: str) -> None:
        self.problem = problem
        self.clear()
        release_memory()
        print_log(f"Not {self.doing}: {problem}.", "current", logging.WARNING)

    def require_agreement(
        self, actual: Results, expected: Results, noisy: Results | None = None
    ) -> None:
        """A path that rounds differently may also be off by as much as rounding moves the plain
        one, which `noisy`, the plain result on `nudged` images, shows."""
        self.gaps = self.yardstick.gaps(actual, expected)
        noise = self.yardstick.gaps(noisy, expected) if noisy else {}
        for name, gap in self.gaps.items():
            if not gap <= self.yardstick.tolerances[name] + _NOISE_MARGIN * noise.get(name, 0):
                self.is_faulty = True
                raise Unusable(f"the {name} differ from the plain ones by {gap:.1%}")


def summary_of(error: BaseException) -> str:
    """In one line."""
    kind = "" if isinstance(error, Unusable | SystemExit) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())[:200].rstrip(".")


def release_memory() -> None:
    gc.collect()
    with suppress(RuntimeError):  # old versions of PyTorch refuse after a failed capture
        torch.cuda.empty_cache()


def fingerprint(model: nn.Module) -> list[Hashable]:
    """All that a capture takes for constant: the layers, their settings and where their weights
    lie. The values of the weights are no part of it."""
    facts: list[Hashable] = []
    for layer in model.modules():
        facts.append(id(layer))
        facts += [value for value in vars(layer).values() if isinstance(value, int | float | str)]
        for tensor in (*layer._parameters.values(), *layer._buffers.values()):
            facts.append(tensor is None or (tensor.data_ptr(), tensor.requires_grad))
    return facts
