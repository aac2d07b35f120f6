"""Chooses between each Triton kernel and its portable twin, by trying both.

On its first use with a device and a dtype, a kernel stands trial. It is used only if it agrees
with the portable operator and is faster.
"""

import logging
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from . import backend, trials, verdict_cache

Result = TypeVar("Result")

_logger = logging.getLogger("mmdet_points")
LOCK = threading.RLock()  # held by a trial, and by whatever a trial must not disturb
_approved: dict[str, bool] = {}


class Verdict(NamedTuple):
    """How a kernel fared. A figure that was not measured is None."""

    name: str
    dtype: str
    error: float | None  # the largest difference, as a share of the largest expected value
    tolerance: float
    kernel_ms: float | None
    portable_ms: float | None
    used: bool
    faulty: bool  # whether it failed or disagreed; to be slower, or not to apply, is no fault
    reason: str


def call(kernel: str, portable: Callable[..., Result], first: Tensor, *rest: Any) -> Result:
    """Calls a portable function, or its Triton twin if `kernel` is approved for `first`."""
    if not approves(kernel, first):
        return portable(first, *rest)
    if backend.is_compiling():
        return trials.twin(portable)(first, *rest)
    try:
        return trials.twin(portable)(first, *rest)
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:  # Triton builds anew for other channel counts, and that may fail.
        if _is_capturing(first):
            raise  # The capture is lost, and may itself be the cause.
        cause = backend.in_one_line(error)
    result = portable(first, *rest)  # If the arguments are at fault, this raises too.
    with LOCK:
        if _approved.get(key := _key(kernel, first.device, first.dtype)):
            _approved[key] = False
            _warn(kernel, first, f"failed ({cause})")
    return result


def approves(kernel: str, tensor: Tensor) -> bool:
    """Whether to use a kernel on this tensor's device and dtype. The first call holds the trial."""
    if backend.kernel_obstacle(tensor.device, tensor.dtype) or backend.is_exporting():
        return False
    key = _key(kernel, tensor.device, tensor.dtype)
    if key in _approved:
        return _approved[key]
    if backend.is_compiling() or _is_recording(tensor):
        return False  # A trial must neither become part of a graph nor run without values.
    with LOCK:
        if key not in _approved:
            verdict = _recall(kernel, tensor) or _hold_trial(kernel, tensor.device, tensor.dtype)
            _approved[key] = verdict.used
            if verdict.faulty:
                _warn(kernel, tensor, verdict.reason)
        return _approved[key]


def check_kernels(
    device: torch.device | str, dtype: torch.dtype, small: bool = False
) -> list[Verdict]:
    """Tries every kernel afresh, in `dtype` unless it only takes float32. It logs nothing.

    The verdicts replace earlier ones, unless the inputs are `small`: timing those says little.
    """
    device = torch.empty(0, device=device).device  # "cuda" gains its index
    verdicts = []
    for kernel, trial in trials.TRIALS.items():
        own = trial.dtype or dtype
        if obstacle := backend.kernel_obstacle(device, own):
            verdicts.append(_unmeasured(kernel, own, obstacle, faulty=False))
            continue
        with LOCK:
            verdicts.append(_hold_trial(kernel, device, own, small))
            if not small:
                _approved[_key(kernel, device, own)] = verdicts[-1].used
    return verdicts


def check_portable(
    device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32, small: bool = False
) -> list[Verdict]:
    """Runs the same trials without Triton: each portable operator against float64 on the CPU."""
    verdicts = []
    for kernel, trial in trials.TRIALS.items():
        own = trial.dtype or dtype
        try:
            error, portable_ms = trials.measure_portable(trial, torch.device(device), own, small)
        except Exception as failure:
            reason = f"failed ({backend.in_one_line(failure)})"
            verdicts.append(_unmeasured(kernel, own, reason, faulty=True))
            continue
        agrees = error <= trials.TOLERANCES[own]
        reason = f"the portable operator {'agrees' if agrees else 'disagrees'} with float64"
        verdict = _unmeasured(kernel, own, reason, faulty=not agrees)
        verdicts.append(verdict._replace(error=error, portable_ms=portable_ms))
    return verdicts


def _hold_trial(
    kernel: str, device: torch.device, dtype: torch.dtype, small: bool = False
) -> Verdict:
    try:
        measured = trials.measure(trials.TRIALS[kernel], device, dtype, small)
    except torch.cuda.OutOfMemoryError:
        raise  # The caller's batch has filled the card. With a smaller one, the trial comes again.
    except Exception as error:
        # This is not saved: by the next run, there may be a compiler.
        verdict = _unmeasured(kernel, dtype, f"failed ({backend.in_one_line(error)})", faulty=True)
    else:
        verdict = _judge(kernel, dtype, measured)
        if not small:
            verdict_cache.save(kernel, device, dtype, measured)
    if device.type == "cuda":
        torch.cuda.empty_cache()  # By now the exception is gone, with the tensors in its frames.
    return verdict


def _recall(kernel: str, tensor: Tensor) -> Verdict | None:
    measured = verdict_cache.load(kernel, tensor.device, tensor.dtype)
    return None if measured is None else _judge(kernel, tensor.dtype, measured)


def _judge(kernel: str, dtype: torch.dtype, measured: trials.Measurement) -> Verdict:
    agrees = measured.error <= trials.TOLERANCES[dtype]  # which NaN is not
    is_faster = measured.kernel_ms < measured.portable_ms
    if agrees:
        reason = "agrees and is faster" if is_faster else "agrees but is not faster"
    else:
        reason = f"gave wrong results (relative error {measured.error:.2g})"
    verdict = _unmeasured(kernel, dtype, reason, faulty=not agrees)
    return verdict._replace(used=agrees and is_faster, **measured._asdict())


def _unmeasured(kernel: str, dtype: torch.dtype, reason: str, faulty: bool) -> Verdict:
    name, tolerance = str(dtype).removeprefix("torch."), trials.TOLERANCES[dtype]
    return Verdict(kernel, name, None, tolerance, None, None, False, faulty, reason)


def _key(kernel: str, device: torch.device, dtype: torch.dtype) -> str:
    """A string, because every version of torch.compile can guard a dictionary by one."""
    return f"{kernel} {device.index} {dtype}"


def _is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _is_recording(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor) or torch.jit.is_tracing() or _is_capturing(tensor)


def _warn(kernel: str, tensor: Tensor, reason: str) -> None:
    _logger.warning(
        f"The Triton kernel of {kernel} {reason} on {tensor.device} in {tensor.dtype}, "
        "so plain PyTorch takes its place."
    )
