"""Where a run writes. No run overwrites the checkpoints of another."""

import re
import shutil
import zipfile
from pathlib import Path

from mmengine.dist import broadcast_object_list, is_main_process

from ..errors import UserError

ROOT = Path("work_dirs")


def _numbered(name: str) -> list[Path]:
    runs = (ROOT / name).iterdir() if (ROOT / name).is_dir() else ()
    return sorted((run for run in runs if run.name.isdecimal()), key=lambda run: int(run.name))


def new_work_dir(name: str) -> Path:
    """Makes `work_dirs/<name>/<next number>`, the same for all processes."""
    chosen: list[Path] = [Path()]
    while is_main_process():
        number = max((int(run.name) for run in _numbered(name)), default=0) + 1
        chosen = [ROOT / name / str(number)]
        try:
            chosen[0].mkdir(parents=True)
            break
        except FileExistsError:
            continue  # a run started beside this one took the number
    broadcast_object_list(chosen)
    return chosen[0]


def discard_if_fruitless(work_dir: Path) -> None:
    """For one that `new_work_dir` has just made."""
    if (
        is_main_process()
        and not any(work_dir.rglob("*.pth"))
        and not any(work_dir.rglob("scalars.json"))
    ):
        shutil.rmtree(work_dir)


def latest_work_dir(name: str) -> Path:
    runs = _numbered(name)
    if not runs:
        raise UserError(f"There is no run in {ROOT / name} to resume. Pass its --work-dir.")
    return runs[-1]


def last_checkpoint(work_dir: Path) -> Path | None:
    """The last that was written whole, even if the folder has since moved."""
    numbered = [
        path for path in work_dir.glob("*.pth") if re.fullmatch(r"(epoch|iter)_\d+", path.stem)
    ]
    candidates = sorted(numbered, key=lambda path: -int(path.stem.partition("_")[2]))
    pointer = work_dir / "last_checkpoint"
    if pointer.exists():
        named = Path(pointer.read_text().strip())
        candidates = [work_dir / named.name, *candidates, named]
    # A copy may have been cut short. A checkpoint is a zip file, which ends with its index.
    return next((path for path in candidates if path.is_file() and zipfile.is_zipfile(path)), None)


def require_no_checkpoints(work_dir: Path, resuming: bool) -> None:
    if any(work_dir.glob("*.pth")):
        remedy = "Name one of them after --resume" if resuming else "Pass --resume"
        raise UserError(
            f"{work_dir} already holds checkpoints. {remedy}, or pass another --work-dir."
        )
