"""Trains, resumes and predicts as a user would, on a few generated images."""

import io
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from ..datasets.synthetic import write_dataset
from ..engine.checkpoint_format import read_checkpoint
from .findings import Finding

_IMAGES = dict(train=8, val=2)


class CommandCheck:
    """`run` runs a command line of ours, and `scratch` is an empty folder."""

    def __init__(
        self, run: Callable[[Sequence[str]], None], device: torch.device, scratch: Path
    ) -> None:
        self.run, self.device, self.scratch = run, device, scratch
        self.data, self.log = scratch / "data", io.StringIO()
        write_dataset(self.data, **_IMAGES)

    def __call__(self, config: str) -> Iterator[Finding]:
        work_dir, log_start, start = self.scratch / config, self.log.tell(), time.perf_counter()
        train = "train", config, "--data", self.data, "--work-dir", work_dir, "--batch-size", 2
        self._quietly(*train, "--epochs", 1)
        self._quietly(*train, "--epochs", 2, "--resume")
        out_dir = work_dir / "predicted"
        self._quietly("predict", work_dir / "best.pth", self.data / "images", "--out-dir", out_dir)

        row = Finding(config, "train, resume, predict", ms=1000 * (time.perf_counter() - start))
        steps = read_checkpoint(work_dir / "epoch_2.pth")["meta"]["iter"]
        images = len(json.loads((out_dir / "predictions.json").read_bytes())["predictions"])
        if (steps, images) != (_IMAGES["train"], sum(_IMAGES.values())):
            row.outcome, row.note = "failed", f"It took {steps} steps, and saw {images} images"
        elif fallback := re.search("WARNING.* - (Not .*)", self.log.getvalue()[log_start:]):
            is_faulty = re.search("differ from|(?<!OutOfMemory)Error", fallback[1])
            row.outcome, row.note = "failed" if is_faulty else "unused", fallback[1]
        yield row

    def _quietly(self, *words: object) -> None:
        with redirect_stdout(self.log), redirect_stderr(self.log):
            self.run([*map(str, words), "--device", str(self.device)])
