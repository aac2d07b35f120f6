"""The one reader of COCO JSON. Training and evaluation both use it, so they cannot disagree."""

import json
import logging
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.logging import print_log

from ..errors import UserError
from ..geometry.landmarks import Skeleton
from .masks import Mask, parse_mask
from .skeleton import parse_keypoints, parse_skeleton

Id = int | str


class Image(NamedTuple):
    id: Id
    file_name: str
    size: tuple[int, int] | None  # width and height, if the file states them


@dataclass(frozen=True)
class Annotations:
    """Objects are columns of N entries, ordered by image, which keeps a large file compact."""

    path: Path
    classes: tuple[str, ...]
    category_ids: tuple[Id, ...]  # the file's own, for each class
    images: tuple[Image, ...]
    image_indices: np.ndarray  # (N,), into `images`
    class_indices: np.ndarray  # (N,), into `classes`
    boxes: np.ndarray  # (N, 4), as (x, y, width, height)
    areas: np.ndarray  # (N,)
    crowds: np.ndarray  # (N,)
    without_area: int  # how many boxes were left out for having no width or height
    # The rest is read only on request. Masks and keypoints are by object, for those that have them.
    masks: dict[int, Mask]
    keypoints: dict[int, np.ndarray]  # (K, 3): x, y and COCO's visibility
    skeleton: Skeleton | None

    @property
    def labelled(self) -> set[str]:
        """The tasks that the file has labels for."""
        counts = dict(bbox=len(self.boxes), segm=len(self.masks), keypoints=len(self.keypoints))
        return {task for task, count in counts.items() if count}

    def corners(self) -> np.ndarray:
        """(N, 4), as (x1, y1, x2, y2)."""
        return np.column_stack([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]])

    def identity(self, index: int) -> tuple[Any, ...]:
        """What tells an object in another file on the same images: tools renumber annotations."""
        return _key(self.images[self.image_indices[index]].id), *self.boxes[index].round(1).tolist()

    def warn(self, message: str) -> None:
        print_log(f"{self.path}: {message}.", "current", logging.WARNING)

    def joints(self) -> list[str]:
        if self.skeleton is None:
            raise UserError(f"No category of {self.path} names its `keypoints`.")
        if self.skeleton["joints"] is None:
            raise UserError(
                f"The classes {self.skeleton['classes']} of {self.path} have different joints, "
                "and a model has one skeleton. Give them one list, with unused joints unlabelled."
            )
        return self.skeleton["joints"]

    def objects_by_image(self) -> list[range]:
        ends = np.searchsorted(self.image_indices, np.arange(len(self.images) + 1)).tolist()
        return list(map(range, ends, ends[1:]))

    def labels_for(self, classes: Sequence[str]) -> np.ndarray:
        """(N,): each object's index in a model's classes, matched by name, or -1."""
        labels = [classes.index(name) if name in classes else -1 for name in self.classes]
        return np.array(labels, dtype=np.int64)[self.class_indices]


def read_annotations(path: str | Path, tasks: Collection[str] = ()) -> Annotations:
    """Boxes, and what the landmarks of `tasks` are made from: masks for "bbox" and "segm", and
    keypoints. These cost far more time and memory, and their faults matter only if used."""
    path = Path(path)
    if not path.is_file():
        raise UserError(
            f"There is no annotation file at {path}. Pass --data DIR, a folder that holds "
            "annotations/instances_train.json, annotations/instances_val.json and images/."
        )
    stat = path.stat()
    with_masks = "bbox" in tasks or "segm" in tasks
    return _read(path.resolve(), with_masks, "keypoints" in tasks, stat.st_mtime_ns, stat.st_size)


@lru_cache(maxsize=4)  # the command line, the data set and the metric each ask
def _read(path: Path, with_masks: bool, with_keypoints: bool, *version: int) -> Annotations:
    with _blaming(path, "the file"):
        content = json.loads(path.read_bytes())
        categories, images = list(content["categories"]), list(content["images"])
        objects = list(content.get("annotations") or [])

    with _blaming(path, "its categories"):
        names = _by_id(categories, [_name(category) for category in categories])
    with _blaming(path, "its categories' keypoints and skeleton"):
        skeleton = parse_skeleton(categories) if with_keypoints else None
    classes = tuple(dict.fromkeys(names.values()))
    class_of = {key: classes.index(name) for key, name in names.items()}
    with _blaming(path, "its images"):
        image_by_id = _by_id(images, [_image(image) for image in images])
    listed = tuple(image_by_id.values())
    index_of = {key: index for index, key in enumerate(image_by_id)}

    rows, masks, keypoints = [], [], []
    for number, found in enumerate(objects, 1):
        try:
            image = _look_up(index_of, found, "image_id")
            rows.append((image, _look_up(class_of, found, "category_id"), *_measures(found)))
            if with_masks:
                masks.append(parse_mask(found.get("segmentation"), listed[image].size))
            if with_keypoints:
                keypoints.append(parse_keypoints(found.get("keypoints"), skeleton))
        except _MALFORMED as error:
            raise _malformed(path, f"annotation number {number}", error) from error
    table = np.array(rows, dtype=np.float64).reshape(-1, 8)
    kept = np.flatnonzero((table[:, 4:6] > 0).all(1))
    kept = kept[table[kept, 0].argsort(kind="stable")]
    table = table[kept]

    def by_object(values: list[Any]) -> dict[int, Any]:
        return {
            i: values[old]
            for i, old in enumerate(kept if values else ())
            if values[old] is not None
        }

    id_of = {str(category["name"]): category["id"] for category in reversed(categories)}
    return Annotations(
        path=path,
        classes=classes,
        category_ids=tuple(id_of[name] for name in classes),
        images=listed,
        image_indices=table[:, 0].astype(np.int64),
        class_indices=table[:, 1].astype(np.int64),
        boxes=table[:, 2:6],
        areas=table[:, 6],
        crowds=table[:, 7].astype(bool),
        without_area=len(rows) - len(table),
        masks=by_object(masks),
        keypoints=by_object(keypoints),
        skeleton=skeleton,
    )


def _key(identifier: Any) -> str:
    """Tools write the same id as 7, 7.0 and "7", even within one file."""
    return str(int(identifier) if isinstance(identifier, float) else identifier)


def _by_id(records: list[dict[str, Any]], values: list[Any]) -> dict[str, Any]:
    by_id: dict[str, Any] = {}
    for record, value in zip(records, values, strict=True):
        if by_id.setdefault(_key(record["id"]), value) != value:
            raise ValueError(f"two different entries have the id {record['id']!r}")
    return by_id


def _look_up(known: dict[str, int], record: dict[str, Any], field: str) -> int:
    if _key(record[field]) not in known:
        raise ValueError(f"its {field} {record[field]!r} is not listed in the file")
    return known[_key(record[field])]


def _name(category: dict[str, Any]) -> str:
    if category["name"] is None:
        raise ValueError(f"the category {category['id']!r} has no name")
    return str(category["name"])


def _image(record: dict[str, Any]) -> Image:
    width, height = (int(float(record.get(side) or 0)) for side in ("width", "height"))
    size = (width, height) if width and height else None
    return Image(record["id"], record["file_name"].replace("\\", "/"), size)


def _measures(record: dict[str, Any]) -> tuple[float, ...]:
    box = record["bbox"]
    if not isinstance(box, list) or len(box) != 4 or not all(math.isfinite(float(v)) for v in box):
        raise ValueError(f"its bbox {box!r} is not four numbers")
    x, y, width, height = map(float, box)
    area = float(record.get("area") or 0)
    return (
        x,
        y,
        width,
        height,
        area if area > 0 else width * height,
        int(record.get("iscrowd") or 0),
    )


_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)


def _malformed(path: Path, part: str, error: Exception) -> UserError:
    cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
    return UserError(f"{path} is not valid COCO JSON. In {part}: {cause}.")


@contextmanager
def _blaming(path: Path, part: str) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise _malformed(path, part, error) from error
