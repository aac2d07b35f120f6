"""What a person sees of a run. The log file has everything else."""

import io
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from datetime import timedelta
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ..engine.checkpoints import headline_scores
from ..models.detectors import PointDetector
from ..stack.distributed import unwrapped
from .draft import Draft

_TABLE_LINES, _LINES_WITHOUT_SCORES = 36, 10
_LONGEST_CHANGE = 160  # characters; a skeleton would fill the screen
# mmengine says these of every run.
_NOISE = ('"FileClient" will be', '"HardDiskBackend" is', "The dataset metainfo from the resumed")


class Report:
    """Prints in the main process, if `verbose`. Warnings always show.

    Args:
        wording: Rewrites each line, as the command line does with the names of keywords.
    """

    def __init__(self, verbose: bool = True, wording: Callable[[str], str] = str) -> None:
        self.is_on, self.wording = verbose, wording
        self.console = Console(
            file=sys.stdout, force_jupyter=False, markup=False, emoji=False, highlight=False
        )

    def say(self, text: str, always: bool = False) -> None:
        if (self.is_on or always) and is_main_process():
            self.console.print(self.wording(text), soft_wrap=True)

    def introduce(self, draft: Draft, runner: Runner) -> None:
        """What was found and chosen."""
        for finding in draft.findings:
            runner.logger.info(finding)
            self.say(finding)
        for change in draft.changes:
            runner.logger.info(self.wording(f"Set {change}"))
            is_cut = len(change) > _LONGEST_CHANGE
            self.say(f"Set {change[:_LONGEST_CHANGE]}{'...' * is_cut}")
        self.say(f"Running on {draft.device}. The log is {runner.logger.log_file}")

    def show_tables(self, tables: Sequence[str]) -> None:
        """With many classes, each keeps its first and last rows, so that all fit on a screen."""
        lengths = [len(table.splitlines()) for table in tables]
        half = (
            _TABLE_LINES // (2 * len(tables)) if sum(lengths) > _TABLE_LINES else max([0, *lengths])
        )
        for lines in (table.splitlines() for table in tables):
            if len(lines) > 2 * half + 1:
                lines[half:-half] = [f"... and {len(lines) - 2 * half} more rows, in the log"]
            self.say("\n".join(lines))

    @contextmanager
    def following(self, runner: Runner) -> Iterator[None]:
        """What MMDetection's own data sets and metrics print goes to the log."""
        is_ours = isinstance(unwrapped(runner.model), PointDetector)
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
        status = TimeRemainingColumn(), TextColumn("{task.fields[status]}", markup=False)
        has_bar = self.is_on and self.console.is_terminal and is_main_process()
        bar = Progress(*columns, *status, console=self.console) if has_bar else None
        runner.register_hook(_ProgressHook(self, bar))
        warnings, kernels = _Warnings(self), logging.getLogger("mmdet_points")
        runner.logger.addHandler(warnings)
        before, kernels.handlers = kernels.handlers, runner.logger.handlers
        try:
            if bar:
                bar.start()
            with nullcontext() if is_ours else redirect_stdout(_LogStream(runner.logger)):
                yield
        finally:
            kernels.handlers = before
            if bar:
                bar.stop()


class _LogStream(io.StringIO):
    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self.logger = logger

    def write(self, text: str) -> int:
        if text.strip():
            self.logger.info(text.rstrip())
        return len(text)


class _Warnings(logging.Handler):
    def __init__(self, report: Report) -> None:
        super().__init__(logging.WARNING)
        self.report, self.shown = report, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self.shown and not message.startswith(_NOISE):
            self.shown.add(message)
            self.report.say(f"{record.levelname}: {message}", always=True)


class _ProgressHook(Hook):
    """A bar on a terminal, and elsewhere a line for each validation."""

    priority = "LOWEST"

    def __init__(self, report: Report, bar: Progress | None) -> None:
        self.report, self.bar, self.scores = report, bar, ""

    def before_train(self, runner: Runner) -> None:
        self.first_step, self.start = runner.iter, time.monotonic()
        self._add_task("Training", runner.iter, runner.max_iters)

    def before_test(self, runner: Runner) -> None:
        self._add_task("Testing", 0, len(runner.test_dataloader))

    def _add_task(self, name: str, done: int, total: int) -> None:
        if self.bar:
            self.task = self.bar.add_task(name, completed=done, total=total, status="")

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        if self.bar:
            self.bar.update(self.task, advance=1, status=self._status(runner))

    def after_test_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        if self.bar:
            self.bar.advance(self.task)

    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, float] | None = None) -> None:
        self.scores = ", ".join(f"{n} {v:.3f}" for n, v in headline_scores(metrics or {}).items())
        self._show(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        is_due = (runner.epoch + 1) % max(runner.max_epochs // _LINES_WITHOUT_SCORES, 1) == 0
        if runner.val_loop is None and is_due:
            self._show(runner, epochs_since=1)

    def _show(self, runner: Runner, epochs_since: int = 0) -> None:
        """The Runner counts an epoch only after its hooks."""
        if self.bar:
            self.bar.update(self.task, status=self._status(runner))
            return
        by_epoch = isinstance(runner.train_loop, EpochBasedTrainLoop)
        epoch = runner.epoch + epochs_since
        place = f"Epoch {epoch}/{runner.max_epochs}" if by_epoch else f"Step {runner.iter}"
        pace = (time.monotonic() - self.start) / max(runner.iter - self.first_step, 1)
        left = timedelta(seconds=round(pace * (runner.max_iters - runner.iter)))
        self.report.say(f"{place}: {self._status(runner)}, {left} left")

    def _status(self, runner: Runner) -> str:
        """The loss is the last that has been fetched, so that a GPU is not kept waiting."""
        history = runner.message_hub.log_scalars.get("train/loss")
        loss = "" if history is None else f"loss {history.mean(50):.3f}"
        return ", ".join(filter(None, [loss, self.scores]))
