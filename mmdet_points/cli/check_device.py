import json
from argparse import Namespace
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import mmcv
import torch
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..checks.bench import Bench
from ..checks.findings import Finding
from ..checks.plan import check_device
from ..errors import UserError
from ..ops import backend
from ..stack.devices import choose_device, current
from ..stack.outputs import own_output, require_writable
from .process import set_up_for

_FIGURES = dict(
    gap="Gap",
    ms="ms",
    plain_ms="Plain",
    floor_ms="Floor",
    mmdetection_ms="MMDetection",
    gibibytes="GiB",
)
_COLORS = dict(ok="green", unused="yellow", failed="red")


def run(arguments: Namespace) -> None:
    set_up_for(arguments)
    require_writable([Path(arguments.out)] if arguments.out else [])
    bench, console = Bench(choose_device(arguments.device)), Console()
    versions = dict(torch=str(torch.__version__), mmcv=mmcv.__version__)
    versions |= {} if backend.TRITON_OBSTACLE else dict(triton=version("triton"))
    described = ", ".join(f"{name} {number}" for name, number in versions.items())
    console.print(f"{bench.hardware}; {described}", markup=False, highlight=False)

    findings = []
    with (
        current(bench.device),
        DefaultScope.overwrite_default_scope("mmdet"),
        console.status("Checking") as status,
    ):
        for finding in check_device(bench, arguments.quick):
            MMLogger.get_current_instance().setLevel("ERROR")  # the table has all that matters
            findings.append(finding)
            status.update(f"Checked {finding.subject}: {finding.check}")
    _print(console, findings)
    if arguments.out:
        report = dict(hardware=bench.hardware, versions=versions, quick=arguments.quick)
        with own_output(Path(arguments.out)) as partial:
            content = dict(report, findings=list(map(asdict, findings)))
            partial.write_text(json.dumps(content, indent=2) + "\n")
    if failed := sum(finding.outcome == "failed" for finding in findings):
        raise UserError(f"{failed} of the {len(findings)} checks failed.")


def _print(console: Console, findings: list[Finding]) -> None:
    shown = [name for name in _FIGURES if any(getattr(f, name) is not None for f in findings)]
    figures = (Column(_FIGURES[name], justify="right") for name in shown)
    table = Table("Subject", "Check", "Outcome", *figures, box=box.SIMPLE_HEAD, pad_edge=False)
    for finding in findings:
        cells = (_figure(name, getattr(finding, name)) for name in shown)
        outcome = Text(finding.outcome, _COLORS[finding.outcome])
        table.add_row(finding.subject, finding.check, outcome, *cells)
    console.width = max(console.width, 120)  # a narrower table would cut its figures short
    console.print(table)
    for finding in (finding for finding in findings if finding.note):
        console.print(Text(f"{finding.subject}, {finding.check}: {finding.note}."))


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0e}" if name == "gap" else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
