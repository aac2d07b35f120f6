"""Reads COCO JSON as labelling tools really write it."""

import json
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import UserError
from ..geometry.boxes import pairwise_iou
from ..geometry.masks import MAX_COORDINATE, box_of, parse_mask
from ..stack.memory import collector_paused
from .problems import Problems
from .records import Annotations, Id, Image, id_key
from .skeleton import parse_keypoints, parse_skeleton

_MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
_COMPARED = 1000  # this many boxes are compared with their masks, whatever the model
_AGREEMENT = 0.5  # their least IoU

_UNUSABLE = "annotations cannot be used, and are left out"
_BROKEN = dict(
    masks="masks are broken, so their objects have none",
    keypoints="poses are broken, so their objects have none",
)


@collector_paused()
def read_coco(path: Path, with_masks: bool, with_keypoints: bool) -> Annotations:
    with _blaming(path, "the file"):
        content = _parsed(path, with_masks, with_keypoints)
        if not isinstance(content, dict):
            raise ValueError("it is not an object with images and categories; export as COCO")
        categories, images = list(content["categories"]), list(content["images"])
        records = list(content.pop("annotations", None) or [])
    with _blaming(path, "its categories"):
        listed_classes, class_rows = _by_id(categories, "name", list(map(_category, categories)))
    with _blaming(path, "its categories' keypoints and skeleton"):
        skeleton = parse_skeleton(categories) if with_keypoints else None
    with _blaming(path, "its images"):
        listed_images, image_rows = _by_id(images, "file_name", list(map(_image, images)))

    problems, rows = Problems(path), array("d")
    for number, record in enumerate(records):
        try:
            image = _row(image_rows, record, "image_id")
            category = _row(class_rows, record, "category_id")
            area, marks = (
                float(record.get("area") or 0),
                (_is_crowd(record), _is_set(record, "ignore")),
            )
            rows.extend((number, image, category, *_box(record, problems, number), area, *marks))
        except _MALFORMED as error:
            problems.add(_UNUSABLE, [_case(number, error)])
    table = _with_usable_boxes(np.frombuffer(rows).reshape(-1, 10), problems)
    problems.require_few(len(records), _UNUSABLE)
    table = table[table[:, 1].argsort(kind="stable")]
    numbers, image_indices, category_rows = table[:, :3].astype(np.int64).T
    boxes, areas = table[:, 3:7], table[:, 7]

    def parsed_shapes(kind: str, parse: Any, indices: Any) -> dict[int, Any]:
        shapes = {}
        for index in indices:
            try:
                shapes[index] = parse(records[numbers[index]], listed_images[image_indices[index]])
            except _MALFORMED as error:
                problems.add(_BROKEN[kind], [_case(numbers[index], error)])
        return {index: shape for index, shape in shapes.items() if shape is not None}

    everything, first = range(len(table)), np.flatnonzero(numbers < _COMPARED).tolist()
    masks = parsed_shapes(
        "masks",
        lambda record, image: parse_mask(record.pop("segmentation", None), image.size),
        everything if with_masks else first,
    )
    keypoints = parsed_shapes(
        "keypoints",
        lambda record, _: parse_keypoints(record.get("keypoints"), skeleton),
        everything if with_keypoints else (),
    )
    if with_masks:
        problems.require_few(len(masks) + problems.counts[_BROKEN["masks"]], _BROKEN["masks"])
    broken_poses = problems.counts[_BROKEN["keypoints"]]
    problems.require_few(len(keypoints) + broken_poses, _BROKEN["keypoints"])
    _compare_with_masks(boxes, {i: masks[i] for i in first if i in masks}, numbers, problems)
    _compare_with_images(boxes, listed_images, image_indices, numbers, problems)

    is_untrained = table[:, 9] > 0
    kind = "annotations are marked `ignore`, and as in MMDetection are scored but not trained on"
    problems.add(kind, map(_case, numbers[is_untrained]))

    classes, category_ids, class_indices = _classes(listed_classes, category_rows)
    return Annotations(
        path=path,
        classes=classes,
        category_ids=category_ids,
        images=tuple(listed_images),
        image_indices=image_indices,
        class_indices=class_indices,
        xywh=boxes,
        areas=np.where((areas > 0) & np.isfinite(areas), areas, boxes[:, 2] * boxes[:, 3]),
        crowds=_crowds(table[:, 8], problems),
        is_untrained=is_untrained,
        problems=problems,
        masks=masks if with_masks else {},
        keypoints=keypoints,
        skeleton=skeleton,
    )


def _parsed(path: Path, with_masks: bool, with_keypoints: bool) -> Any:
    """Polygons are most of a file. Those not needed go as soon as they have been parsed."""
    count = 0

    def slimmed(record: dict[str, Any]) -> dict[str, Any]:
        nonlocal count
        if "image_id" in record:
            count += 1
            if not with_keypoints:
                record.pop("keypoints", None)
            if isinstance(record.get("segmentation"), dict):
                record["is_run_lengths"] = True
            if count > _COMPARED and not with_masks and _has_area(record.get("bbox")):
                record.pop("segmentation", None)
        return record

    try:
        return json.loads(path.read_bytes(), object_hook=slimmed)
    except RecursionError:
        raise ValueError("it is nested deeper than Python's recursion limit") from None


def _has_area(box: Any) -> bool:
    return type(box) is list and len(box) == 4 and bool(box[2]) and bool(box[3])


def _id(value: Any) -> Id:
    if not isinstance(value, int | float | str):
        raise ValueError(f"the id {value!r} is neither a number nor text")
    return value if isinstance(value, int | str) else int(value)


def _by_id(
    records: list[Any], stand_in: str, values: list[Any]
) -> tuple[list[Any], dict[Any, int]]:
    """The distinct values, and the row of each id among them, as it is written and as text."""
    distinct: list[Any] = []
    rows: dict[Any, int] = {}
    for record, value in zip(records, values, strict=True):
        identifier = record.get("id", record[stand_in])
        row = rows[identifier] = rows.setdefault(id_key(identifier), len(distinct))
        if row == len(distinct):
            distinct.append(value)
        elif distinct[row][1:] != value[1:]:
            raise ValueError(f"two different entries have the id {identifier!r}")
    return distinct, rows


def _row(rows: dict[Any, int], record: dict[str, Any], field: str) -> int:
    row = rows.get(record[field])
    if row is None and (row := rows.get(id_key(record[field]))) is None:
        raise ValueError(f"its {field} {record[field]!r} is not listed in the file")
    return row


def _category(record: dict[str, Any]) -> tuple[Id, str, str]:
    if record["name"] is None:
        raise ValueError(f"the category {record.get('id')!r} has no name")
    return (
        _id(record.get("id", record["name"])),
        str(record["name"]),
        str(record.get("supercategory")),
    )


def _image(record: dict[str, Any]) -> Image:
    width, height = (int(float(record.get(side) or 0)) for side in ("width", "height"))
    size = (width, height) if width > 0 and height > 0 else None
    name = record["file_name"]
    return Image(_id(record.get("id", name)), name.replace("\\", "/"), size)


def _box(record: dict[str, Any], problems: Problems, number: int) -> Sequence[float]:
    box = record.get("bbox")
    if not _has_area(box) and (mask := parse_mask(record.get("segmentation"))) is not None:
        problems.add("boxes are missing or empty, and are taken from their masks", [_case(number)])
        return box_of(mask)
    if type(box) is not list or len(box) != 4:
        raise ValueError(f"its bbox {box!r} is not four numbers")
    return float(box[0]), float(box[1]), float(box[2]), float(box[3])


_CROWD, _CROWD_FOR_CVAT = 1, 2


def _is_set(record: dict[str, Any], flag: str) -> bool:
    return bool(value := record.get(flag)) and str(value).lower() not in ("0", "false")


def _is_crowd(record: dict[str, Any]) -> int:
    if not _is_set(record, "iscrowd"):
        return 0
    is_cvat = isinstance(record.get("attributes"), dict) and "occluded" in record["attributes"]
    return _CROWD_FOR_CVAT if is_cvat and "is_run_lengths" in record else _CROWD


def _crowds(marks: np.ndarray, problems: Problems) -> np.ndarray:
    """CVAT marks each painted mask as a crowd. And a file of nothing but crowds has none."""
    crowds = (marks == _CROWD) & ~marks.all()
    if mistaken := int((marks > 0).sum() - crowds.sum()):
        problems.counts[
            "annotations are marked as crowds only for being masks, and count as objects"
        ] = mistaken
    return crowds


def _with_usable_boxes(table: np.ndarray, problems: Problems) -> np.ndarray:
    is_sane = (np.abs(table[:, 3:7]) <= MAX_COORDINATE).all(1)
    cause = ValueError(f"its bbox is not four numbers up to {MAX_COORDINATE}")
    problems.add(_UNUSABLE, (_case(number, cause) for number in table[~is_sane, 0]))
    table = table[is_sane]
    is_empty = (table[:, 5:7] == 0).any(1)
    problems.add("boxes have no width or height, and are left out", map(_case, table[is_empty, 0]))
    table = table[~is_empty]
    is_backwards = (table[:, 5:7] < 0).any(1)
    problems.add(
        "boxes have a negative side, and are turned round", map(_case, table[is_backwards, 0])
    )
    table[:, 3:5] += table[:, 5:7].clip(max=0)
    table[:, 5:7] = np.abs(table[:, 5:7])
    return table


def _compare_with_masks(
    boxes: np.ndarray, masks: dict[int, Any], numbers: np.ndarray, problems: Problems
) -> None:
    pairs = torch.tensor([[boxes[i].tolist(), box_of(mask)] for i, mask in masks.items()]).view(
        -1, 2, 4
    )
    pairs[..., 2:] += pairs[..., :2] + 1  # tools differ by a pixel, which matters to a small box
    is_far = pairwise_iou(pairs[:, :1], pairs[:, 1:]).flatten().numpy() < _AGREEMENT
    kind = f"of the first {len(masks)} masks do not fit their boxes, which are used as they are"
    problems.add(kind, map(_case, numbers[list(masks)][is_far]))


def _compare_with_images(
    boxes: np.ndarray,
    images: list[Image],
    owners: np.ndarray,
    numbers: np.ndarray,
    problems: Problems,
) -> None:
    if len(boxes) and boxes.max() <= 1 and boxes[:, 2:].min() < 1:
        raise UserError(
            f"{problems.source} has boxes in fractions of the image; COCO's are in pixels."
        )
    limits = [
        [min(side, MAX_COORDINATE) for side in i.size or [MAX_COORDINATE] * 2] for i in images
    ]
    sizes = np.array(limits).reshape(-1, 2)[owners]
    starts, ends = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    is_outside = ((starts < -0.1 * sizes) | (ends > 1.1 * sizes)).any(1)
    kind = "boxes reach far beyond their images (a bbox is x, y, width and height, in pixels)"
    problems.add(kind, map(_case, numbers[is_outside]))


def _classes(
    categories: list[tuple[Id, str, str]], rows: np.ndarray
) -> tuple[tuple[str, ...], tuple[Id, ...], np.ndarray]:
    """Categories of one name are one class, with the id that is used most. One that has no objects
    and is the parent of another, as in Roboflow's files, is no class."""
    uses = Counter(rows.tolist())
    parents = {parent for _, name, parent in categories if parent != name}
    ids: dict[str, tuple[int, Id]] = {}
    for row, (identifier, name, _) in enumerate(categories):
        if (uses[row] or name not in parents) and uses[row] > ids.get(name, (-1,))[0]:
            ids[name] = uses[row], identifier
    index_of = {name: index for index, name in enumerate(ids)}
    indices = np.array([index_of.get(name, -1) for _, name, _ in categories], np.int64)
    return tuple(ids), tuple(identifier for _, identifier in ids.values()), indices[rows]


def _cause(error: Exception) -> str:
    return f"the field {error} is missing" if isinstance(error, KeyError) else str(error)


def _case(number: float, error: Exception | None = None) -> str:
    return f"annotation number {int(number) + 1}" + (f": {_cause(error)}" if error else "")


@contextmanager
def _blaming(path: Path, part: str) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise UserError(
            f"{path} is not valid COCO JSON. In {part}: {_cause(error)[:200]}."
        ) from error
