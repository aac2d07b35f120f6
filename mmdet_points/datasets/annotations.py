"""The one reader of annotations. Training and evaluation both use it, so they cannot disagree."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from ..errors import UserError
from ..tasks import task_named
from .coco_json import read_coco
from .kitti import files_of, is_kitti, read_split
from .records import Annotations


def read_annotations(
    path: str | Path, tasks: Collection[str] = (), with_masks: bool = False
) -> Annotations:
    """Reads COCO JSON, or in KITTI's layout a split file or the whole label folder.

    It gives boxes, and the masks or keypoints that the landmarks of `tasks` are made from. These
    cost far more time and memory, and their faults matter only if they are used.
    """
    wanted = list(map(task_named, tasks))
    path = Path(path).absolute()
    if is_kitti(path) and path.exists():
        return _cached_kitti(path, _version(files_of(path)))
    if not path.is_file():
        raise UserError(
            f"There is no annotation file at {path}. Pass a folder or a COCO JSON file as `data`."
        )
    with_masks = with_masks or any(task.needs_masks for task in wanted)
    with_keypoints = any(task.has_skeleton for task in wanted)
    return _cached_coco(path, with_masks, with_keypoints, _version([path]))


def forget_annotations() -> None:
    """Frees the files that `read_annotations` keeps, which for COCO take gigabytes."""
    _cached_coco.cache_clear()
    _cached_kitti.cache_clear()


def _version(files: Iterable[Path]) -> int:
    stats = ((file.name, file.stat()) for file in files if file.exists())
    return hash(frozenset((name, stat.st_mtime_ns, stat.st_size) for name, stat in stats))


@lru_cache(maxsize=4)  # the command line, the data set and the metric each ask
def _cached_coco(path: Path, with_masks: bool, with_keypoints: bool, version: int) -> Annotations:
    return read_coco(path, with_masks, with_keypoints)


@lru_cache(maxsize=4)
def _cached_kitti(path: Path, version: int) -> Annotations:
    return read_split(path)
