"""A typical call of each Triton kernel, and how it is measured against the portable operator.

Every operator in `torch.ops.mmdet_points` is the twin of a portable function with the same name,
arguments and results. Backward passes are such functions too, so a trial needs no autograd, and
it does not matter what mode its caller is in.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .bumps_portable import draw_bumps
from .deform_portable import deform_linear, deform_linear_backward
from .group_norm_portable import normalize_groups
from .pooling_portable import running_max, running_max_backward
from .soft_nms_portable import METHODS, box_planes, pick_boxes

Function = Callable[..., Any]
Side = Callable[[Function], Function]  # gives a portable function's twin, or the function itself
Uniform = Callable[..., Tensor]  # gives numbers between 0 and 1, of a shape

# In half precision, the two sides may round a few steps apart. A wrong kernel is off by far more.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 3e-3, torch.bfloat16: 3e-2}


class Trial(NamedTuple):
    inputs: Callable[[Uniform, torch.dtype, bool], Sequence[Tensor]]  # small, if the flag is set
    run: Callable[..., Sequence[Tensor]]  # from a `Side` and the inputs to all results
    dtype: torch.dtype | None = None  # set if the kernel takes no other


class Measurement(NamedTuple):
    error: float
    kernel_ms: float
    portable_ms: float


def twin(portable: Function) -> Function:
    return getattr(torch.ops.mmdet_points, portable.__name__).default


def _itself(portable: Function) -> Function:
    return portable


def measure(trial: Trial, device: torch.device, dtype: torch.dtype, small: bool) -> Measurement:
    """Compares a kernel with the portable operator, and times both."""
    with _plain_mode(device):
        inputs = [tensor.to(device) for tensor in _inputs(trial, dtype, small)]
        kernel, portable = (partial(trial.run, side, *inputs) for side in (twin, _itself))
        error = _error(kernel(), portable())
        return Measurement(error, *milliseconds([kernel, portable], device))


def measure_portable(
    trial: Trial, device: torch.device, dtype: torch.dtype, small: bool
) -> tuple[float, float]:
    """The portable operator's error against itself in float64 on the CPU, and its milliseconds."""
    with _plain_mode(device):
        inputs = _inputs(trial, dtype, small)
        exact = trial.run(_itself, *(t.double() if t.is_floating_point() else t for t in inputs))
        portable = partial(trial.run, _itself, *(tensor.to(device) for tensor in inputs))
        return _error(portable(), exact), milliseconds([portable], device)[0]


def milliseconds(runs: Sequence[Callable[[], object]], device: torch.device) -> list[float]:
    """The best of five times for each. They take turns, so that a busy spell slows them alike."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        elif device.type == "mps":
            torch.mps.synchronize()
        return time.perf_counter()

    best = [math.inf] * len(runs)
    for _ in range(5):
        for index, run in enumerate(runs):
            start = now()
            run()
            best[index] = min(best[index], 1000 * (now() - start))
    return best


@contextmanager
def _plain_mode(device: torch.device) -> Iterator[None]:
    with torch.no_grad(), torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False):
        yield


def _inputs(trial: Trial, dtype: torch.dtype, small: bool) -> Sequence[Tensor]:
    """Always the same, and made without the global generator, so that a seeded run is unchanged."""
    with torch.device("cpu"):
        generator = torch.Generator().manual_seed(0)
        return trial.inputs(
            partial(torch.rand, generator=generator, dtype=torch.float32), dtype, small
        )


def _error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest difference in any result, as a share of that result's largest value."""
    errors = []
    for ours, theirs in zip(actual, expected, strict=True):
        ours, theirs = ours.cpu().float(), theirs.cpu().float()
        errors.append((ours - theirs).abs().max() / theirs.abs().max())
    return torch.stack(errors).max().item()  # Unlike Python's maximum, this one keeps a NaN.


def _deform_inputs(
    uniform: Uniform, dtype: torch.dtype, small: bool, groups: int = 1
) -> list[Tensor]:
    """A modulated 3x3 layer on two images. Samples lie near their output, some off the map."""
    height, width, channels = (3, 5, 32) if small else (63, 97, 256)
    rows = torch.arange(2 * height * width, dtype=torch.int32)
    cell = rows % (height * width)
    maps = torch.stack([rows - cell, *(torch.full_like(rows, n) for n in (width, height))], 1)
    centers = torch.stack([cell % width, cell // width], 1)[:, None, None]
    positions = centers + 6 * uniform(len(rows), 9, 1, 2) - 3
    grad, table = (2 * uniform(2, len(rows), channels) - 1).to(dtype)
    weight = ((uniform(channels, 9, channels // groups) - 0.5) / 8).to(dtype)
    return [grad, table, maps, positions, weight, uniform(len(rows), 9, 1)]


def _deform(side: Side, grad: Tensor, *inputs: Tensor) -> list[Tensor]:
    return [side(deform_linear)(*inputs), *side(deform_linear_backward)(grad, *inputs)]


def _pooling_inputs(uniform: Uniform, dtype: torch.dtype, small: bool) -> list[Tensor]:
    shape = (2, 6, 7, 16) if small else (2, 128, 128, 128)
    return [(uniform(shape) - 0.5).to(dtype), (50 * uniform(shape) - 25).round().to(dtype)]


def _pooling(side: Side, grad: Tensor, cells: Tensor) -> list[Tensor]:
    results = []
    for direction in ((1, True), (2, False)):
        pooled, records = side(running_max)(cells, *direction)
        results += [pooled, side(running_max_backward)(grad, records, *direction)]
    return results


def _group_norm_inputs(uniform: Uniform, dtype: torch.dtype, small: bool) -> list[Tensor]:
    batch, cells, channels = (2, 35, 16) if small else (2, 100 * 168, 256)
    spread, mean = 1 + 3 * uniform(2, batch, 1, channels)
    return [(spread * uniform(batch, cells, channels) + mean).to(dtype), *uniform(2, channels)]


def _group_norm(side: Side, cells: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
    return [side(normalize_groups)(cells, len(weight) // 8, weight, bias, 1e-5)]


def _soft_nms_inputs(uniform: Uniform, dtype: torch.dtype, small: bool) -> list[Tensor]:
    count = 48 if small else 4000
    corners, sizes = 100 * uniform(2, 2, count, 2)
    boxes, labels = torch.cat([corners, corners + sizes + 20], 2), (3 * uniform(2, count)).floor()
    ranks = uniform(2, count).argsort(stable=True)  # Well apart, so that rounding swaps no picks.
    return [box_planes(boxes, labels, offset=0), 0.98 ** ranks.to(dtype)]


def _soft_nms(side: Side, planes: Tensor, scores: Tensor) -> list[Tensor]:
    count = min(scores.shape[1] // 8, 50)
    picks = (side(pick_boxes)(planes, scores, count, 0.5, 0.5, 1e-3, method) for method in METHODS)
    return [values for kept_and_scores in picks for values in kept_and_scores]


_SIDE, _CLASSES, _REACH = 128, 3, 24


def _gaussian_inputs(uniform: Uniform, dtype: torch.dtype, small: bool) -> list[Tensor]:
    """Most objects are small and half of the slots are empty, as in a batch of photographs."""
    slots = (2, 4) if small else (16, 64)
    cells, labels = (_SIDE * uniform(*slots, 2)).int(), (_CLASSES * uniform(*slots, 1)).int()
    radii = (_REACH * uniform(*slots, 1) ** 3).int()
    covered = torch.cat([cells - radii, cells + radii + 1], 2).clamp(0, _SIDE)
    profiles = torch.cat([(2 * radii + 1) / 6, uniform(*slots, 1).round()], 2)
    return [profiles.to(dtype), torch.cat([cells, labels, covered], 2)]


def _gaussians(side: Side, profiles: Tensor, squares: Tensor) -> list[Tensor]:
    return [side(draw_bumps)(profiles, squares, _REACH, _SIDE, _SIDE, _CLASSES)]


TRIALS = {
    "deform_linear": Trial(_deform_inputs, _deform),
    "grouped_deform_linear": Trial(partial(_deform_inputs, groups=16), _deform),
    "corner_pool": Trial(_pooling_inputs, _pooling),
    "group_norm": Trial(_group_norm_inputs, _group_norm),
    "soft_nms": Trial(_soft_nms_inputs, _soft_nms, torch.float32),
    "gaussian_targets": Trial(_gaussian_inputs, _gaussians, torch.float32),
}
