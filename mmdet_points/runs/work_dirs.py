"""Where a run writes. No run overwrites the checkpoints of another."""

import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine.dist import broadcast_object_list, is_main_process

from ..errors import UserError
from ..stack.outputs import require_writable

ROOT = Path("work_dirs")
_LOCK = ".lock"
_SECONDS_FOR_WORKERS_TO_END = 1  # those of a run that was just killed may still hold its lock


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


@contextmanager
def occupied(named: str | Path | None, name: str, latest: bool) -> Iterator[Path]:
    """The `named` folder, or else the `latest` of a config, or else a new one. No other run can
    enter it meanwhile."""
    folder = Path(named).expanduser() if named else _latest(name) if latest else None
    is_new = folder is None
    folder = folder or new_work_dir(name)
    try:
        with _locked(folder):
            yield folder
    except UserError:
        # A bare resume would take it for the latest run.
        is_fruitless = not any(folder.rglob("*.pth")) and not any(folder.rglob("scalars.json"))
        if is_new and is_fruitless and is_main_process():
            shutil.rmtree(folder)
        raise


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system lets go of the lock when a process ends, however it ends."""
    lock, is_taken = FileLock(folder / _LOCK), [False]
    if is_main_process():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=_SECONDS_FOR_WORKERS_TO_END)
        except Timeout:
            is_taken = [True]
    broadcast_object_list(is_taken)
    if is_taken[0]:
        raise UserError(f"Another run is training in {folder}. Pass another `work_dir`.")
    try:
        yield
    finally:
        lock.release()


def require_room(work_dir: Path, names: Iterable[str]) -> None:
    """In the folder of an earlier run, files of these names are ours. Elsewhere they are not."""
    if not any(any(work_dir.glob(pattern)) for pattern in ("*_as_run.py", "*_as_tested.py")):
        require_writable(work_dir / name for name in names)


def _latest(name: str) -> Path:
    runs = _numbered(name)
    if not runs:
        raise UserError(f"There is no run in {ROOT / name} to resume. Pass its `work_dir`.")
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
        remedy = "Name the last one as `resume`, wherever it is" if resuming else "Pass `resume`"
        raise UserError(
            f"{work_dir} already holds checkpoints. {remedy}, or pass another `work_dir`."
        )
