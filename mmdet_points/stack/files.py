import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SHIPPED_CONFIGS = Path(__file__).parents[1] / ".mim" / "configs"


def absolute(path: str | Path) -> Path:
    """Drops "..", as `Path.absolute` does not, and follows no link, as `resolve` would."""
    return Path(os.path.abspath(path))  # noqa: PTH100


@contextmanager
def written_whole(path: Path, partial_name: str | None = None) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` once it is all on the disk.

    It replaces whatever is there, so it is for files that are ours by their place, as in a work
    directory. A path that the user names goes through `outputs.own_output`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(partial_name or f"{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename is None or str(error.filename) == str(partial):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
