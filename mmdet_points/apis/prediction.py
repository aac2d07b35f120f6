"""Predicts on files, and writes the results into a folder."""

import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import torch
from rich.console import Console
from rich.progress import track

from ..errors import UserError
from ..runs.work_dirs import new_work_dir
from ..stack.files import absolute
from ..stack.outputs import is_ours, require_writable
from ..visualization.draw import MIN_SCORE
from ..visualization.paths import picture_paths
from .importing import Imports
from .inferencer import Calibration, Inferencer
from .inputs import expand, frame_count
from .outputs import with_pictures, write_json

Source = str | os.PathLike[str]


class Predicted(NamedTuple):
    out_dir: Path
    done: int  # images and frames
    failed: int  # inputs that could not be read, which predictions.json names


def predict(
    checkpoint: str | Path,
    inputs: Source | Iterable[Source],
    out_dir: str | Path | None = None,
    *,
    calib: Calibration | None = None,
    min_score: float = MIN_SCORE,
    pictures: bool = True,
    heatmaps: bool = True,
    size: int | None = None,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
    precision: str = "auto",
    imports: Imports = None,
    verbose: bool = True,
) -> Predicted:
    """Writes predictions.json, and a picture or video for each input. See also `Inferencer`.

    Args:
        inputs: Images, videos, folders and patterns.
        out_dir: By default a new one under work_dirs/. Only our own outputs there are replaced.
        verbose: Shows a progress bar.
    """
    inferencer = Inferencer(
        checkpoint, device, batch_size, min_score, precision, heatmaps and pictures, size, imports
    )
    folder = absolute(Path(out_dir).expanduser() if out_dir else new_work_dir("predict"))
    sources, report = _sources(inputs, folder), folder / "predictions.json"
    targets = picture_paths({s for s in sources if s.is_file()}, folder) if pictures else {}
    require_writable([report, *targets.values()], [Path(checkpoint).expanduser(), *sources])

    total, console = sum(map(frame_count, sources)), Console(stderr=True)
    with closing(with_pictures(inferencer.stream(sources, calib), targets)) as drawn:
        shown = track(drawn, "Predicting", total, console=console, disable=total < 2 or not verbose)
        return Predicted(folder, *write_json(shown, inferencer.meta, report))


def _sources(inputs: Source | Iterable[Source], out_dir: Path) -> list[Path]:
    """Each file once. A folder that holds `out_dir` does not stand for our pictures in there."""
    sources: list[Path] = []
    out_dir = out_dir.resolve()
    for given in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        if not isinstance(given, str | os.PathLike):
            raise UserError(
                f"`inputs` are paths, not a {type(given).__name__}. For arrays, use `Inferencer`."
            )
        files = [Path(str(file)) for file in expand(given)]
        if not Path(given).expanduser().resolve().is_relative_to(out_dir):
            others = [f for f in files if not (f.resolve().is_relative_to(out_dir) and is_ours(f))]
            files = others or files
        sources += files
    return list(dict.fromkeys(sources))
