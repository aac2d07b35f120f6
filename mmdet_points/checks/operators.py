"""The Triton kernels against the portable operators, and those against float64."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F

from ..ops.trials import TOLERANCES
from ..ops.verdicts import Verdict, check_kernels, check_portable
from ..ops.winograd import winograd_conv2d
from ..stack.devices import resolve_precision
from .bench import Bench
from .findings import Finding


def check_operators(bench: Bench, quick: bool) -> Iterator[Finding]:
    dtype = resolve_precision("auto", bench.device, training=True)
    for verdict in check_portable(bench.device, dtype, small=quick or not bench.is_gpu):
        yield _finding(verdict, "portable", verdict.portable_ms, is_used=True)
    for verdict in check_kernels(bench.device, dtype) if bench.is_gpu else ():
        row = _finding(verdict, "Triton", verdict.kernel_ms, verdict.used)
        row.plain_ms = verdict.portable_ms
        yield row
    if bench.device.type == "cpu":
        yield _winograd(bench)


def _finding(verdict: Verdict, kind: str, ms: float | None, is_used: bool) -> Finding:
    row = Finding(verdict.name, f"{kind}, {verdict.dtype}", gap=verdict.error, ms=ms)
    if verdict.faulty or not is_used:
        row.outcome, row.note = "failed" if verdict.faulty else "unused", verdict.reason
    return row


def _winograd(bench: Bench) -> Finding:
    maps, weight = (
        torch.randn(shape).contiguous(memory_format=torch.channels_last)
        for shape in ((1, 256, 60, 80), (256, 256, 3, 3))
    )
    fast, plain = partial(winograd_conv2d, maps, weight), partial(F.conv2d, maps, weight, padding=1)
    expected = plain()
    gap = float((fast() - expected).abs().max() / expected.abs().max())
    row = Finding("conv2d", "Winograd, float32", gap=gap)
    row.outcome = "ok" if gap <= TOLERANCES[torch.float32] else "failed"
    row.ms, row.plain_ms = (bench.milliseconds(run, repeats=3) for run in (fast, plain))
    return row
