from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ..stack.devices import is_out_of_memory
from ..stack.fast_paths import release_memory, summary_of


@dataclass
class Finding:
    """One row of the report. What does not apply, or could not be measured, is None."""

    subject: str
    check: str
    outcome: Literal["ok", "unused", "failed"] = "ok"  # a path that is right may still be unused
    gap: float | None = None  # from the plain result, by the largest of its measures
    ms: float | None = None
    plain_ms: float | None = None
    floor_ms: float | None = None
    mmdetection_ms: float | None = None
    gibibytes: float | None = None  # of the GPU, at the peak
    note: str = ""


def guarded(subject: str, check: str, run: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """Whatever goes wrong is a finding, and the other checks go on."""
    try:
        yield from run()
    except (Exception, SystemExit) as error:
        outcome: Any = "unused" if is_out_of_memory(error) else "failed"  # the model is too large
        yield Finding(subject, check, outcome, note=summary_of(error))
    release_memory()
