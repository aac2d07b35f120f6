"""Trains, resumes and predicts as a user would, on a few generated images."""

import io
import re
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from ..apis import predict, train
from ..datasets.synthetic import write_dataset
from ..engine.checkpoint_format import read_checkpoint
from .findings import Finding

_IMAGES = dict(train=8, val=2)


class CommandCheck:
    """`scratch` is an empty folder."""

    def __init__(self, device: torch.device, scratch: Path) -> None:
        self.device, self.scratch, self.data = device, scratch, scratch / "data"
        write_dataset(self.data, **_IMAGES)

    def __call__(self, config: str) -> Iterator[Finding]:
        work_dir, start = self.scratch / config, time.perf_counter()
        quietly: Any = dict(device=self.device, verbose=False)
        with redirect_stdout(io.StringIO()) as warnings:
            train(config, data=self.data, work_dir=work_dir, epochs=1, batch_size=2, **quietly)
            best = train(config, work_dir=work_dir, epochs=2, resume=True, **quietly).best
            images = predict(best, self.data / "images", work_dir / "predicted", **quietly).done

        row = Finding(config, "train, resume, predict", ms=1000 * (time.perf_counter() - start))
        steps = read_checkpoint(work_dir / "epoch_2.pth")["meta"]["iter"]
        if (steps, images) != (_IMAGES["train"], sum(_IMAGES.values())):
            row.outcome, row.note = "failed", f"It took {steps} steps, and saw {images} images"
        elif fallback := re.search("WARNING.*?(Not .*)", warnings.getvalue()):
            is_faulty = re.search("differ from|(?<!OutOfMemory)Error", fallback[1])
            row.outcome, row.note = "failed" if is_faulty else "unused", fallback[1]
        yield row
