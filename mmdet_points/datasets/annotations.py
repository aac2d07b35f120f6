"""The one reader of annotations. Training and evaluation both use it, so they cannot disagree."""

import json
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from . import kitti
from .masks import parse_mask
from .records import Annotations, Image, id_key
from .skeleton import parse_keypoints, parse_skeleton


def read_annotations(path: str | Path, tasks: Collection[str] = ()) -> Annotations:
    """Reads COCO JSON, or the frames that one of KITTI's split files lists.

    Boxes, and what the landmarks of `tasks` are made from: masks for "bbox" and "segm", and
    keypoints. These cost far more time and memory, and their faults matter only if used.
    """
    path = Path(path)
    if not path.is_file():
        raise UserError(
            f"There is no annotation file at {path}. Pass --data DIR, a folder that holds "
            "annotations/instances_{train,val}.json and images/, or that has KITTI's layout."
        )
    if path.suffix == ".txt":
        return kitti.read_split(path.absolute())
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


def _by_id(records: list[dict[str, Any]], values: list[Any]) -> dict[str, Any]:
    by_id: dict[str, Any] = {}
    for record, value in zip(records, values, strict=True):
        if by_id.setdefault(id_key(record["id"]), value) != value:
            raise ValueError(f"two different entries have the id {record['id']!r}")
    return by_id


def _look_up(known: dict[str, int], record: dict[str, Any], field: str) -> int:
    if id_key(record[field]) not in known:
        raise ValueError(f"its {field} {record[field]!r} is not listed in the file")
    return known[id_key(record[field])]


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
