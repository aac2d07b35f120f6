"""Points a config at the user's data, and its model at the data's classes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets import Annotations, read_annotations
from ..datasets.held_out import is_held_out
from ..errors import UserError
from .settings import Settings

COCO_CLASSES = 80  # what a published config says, unless its recipe differs: not the user's choice
HEAD = "model.bbox_head"
POSE_BRANCH = f"{HEAD}.branches.pose"
_LIMITS = {
    f"model.test_cfg.{name}": share
    for name, share in dict(max_per_img=1, peaks=1, per_view=3, nms_pre=5, pairs=10).items()
} | {"tta_model.voting.max_per_img": 1}  # each in multiples of the detections that are wanted
OUR_METRICS = ("PointCocoMetric", "PointKittiMetric")


def tasks_of(settings: Settings) -> list[str]:
    """Those of a head that learns from masks or keypoints; none for one that knows only boxes."""
    if settings.get(POSE_BRANCH):
        return ["keypoints"]
    return list(settings.get(f"{HEAD}.tasks") or ())


def is_pose_model(settings: Settings) -> bool:
    """Such a model detects only the classes that have a skeleton."""
    return "keypoints" in (settings.get(f"{HEAD}.classify_at"), *tasks_of(settings)[:1])


def dataset_key(settings: Settings, loop: str) -> str | None:
    """Where the config describes a loop's data set, if that is of a shape that we support."""
    key = f"{loop}_dataloader.dataset"
    while settings.get(f"{key}.type") in ("RepeatDataset", "ClassBalancedDataset"):
        key += ".dataset"
    return key if settings.get(f"{key}.type") in ("PointCocoDataset", "CocoDataset") else None


def file_of(settings: Settings, loop: str, option: str) -> Path | None:
    """A file that a loop's data set names, such as its "ann_file", within its `data_root`."""
    key = dataset_key(settings, loop)
    name = key and settings.get(f"{key}.{option}")
    return Path(settings.get(f"{key}.data_root") or "", name) if name else None


def annotations_of(settings: Settings, loop: str) -> Annotations | None:
    path = file_of(settings, loop, "ann_file")
    return None if path is None else read_annotations(path, tasks_of(settings))


def images_an_epoch(settings: Settings, annotations: Annotations) -> int:
    key, count = dataset_key(settings, "train"), len(annotations.images)
    if bound := settings.get(f"{key}.held_out.bound"):
        count -= int(is_held_out(annotations, bound).sum())
    if subset := settings.get(f"{key}.indices"):
        count = abs(subset) if isinstance(subset, int) else len(subset)
    return count * (settings.get("train_dataloader.dataset.times") or 1)


def score_against_own_file(settings: Settings, loop: str) -> None:
    annotations = annotations_of(settings, loop)
    if annotations is not None and settings.get(f"{loop}_evaluator.type"):
        settings.adapt(f"{loop}_evaluator.ann_file", str(annotations.path))


def classes_in(settings: Settings, annotations: Annotations) -> Sequence[str]:
    if is_pose_model(settings) and annotations.skeleton:
        return annotations.skeleton["classes"]
    return annotations.default_classes()


def fit_limits(settings: Settings, loops: Sequence[str], trained: Mapping[str, Any]) -> None:
    """Makes room for the objects of dense images. `trained` is a checkpoint's `test_cfg`."""
    task = "keypoints" if is_pose_model(settings) else "bbox"
    files = [found for loop in loops if (found := annotations_of(settings, loop))]
    if not (files and settings.is_ours):
        return
    counts = np.concatenate([found.objects_an_image(task) for found in files])
    limit, most = max(found.detection_limit(task) for found in files), counts.max(initial=0)
    for key, share in _LIMITS.items():
        value = settings.get(key)
        if value is None or settings.is_stated(key):
            continue
        needed = trained.get(key.removeprefix("model.test_cfg."), 0)
        # CornerNet's 70 peaks fall short of COCO's few densest images too, and stay as published.
        if most > 100 or np.percentile([0, *counts], 99) * share > value:
            needed = max(needed, share * limit)
        if needed > value:
            settings.adapt(key, needed, f"up to {most} objects in an image")


def configured_classes(settings: Settings, loop: str) -> Sequence[str] | None:
    classes = settings.get(f"{dataset_key(settings, loop)}.metainfo.classes")
    return [classes] if isinstance(classes, str) else classes  # ("cat") lacks its comma


def use_classes(settings: Settings, classes: Sequence[str], loops: Sequence[str]) -> None:
    for loop in loops:
        named = configured_classes(settings, loop)
        if named is not None and list(named) != list(classes):
            raise UserError(
                f"{loop}_dataloader names the classes {list(named)}, but the model's are "
                f"{list(classes)}."
            )
        if key := dataset_key(settings, loop):
            dataset = settings.get(key)
            if dataset.type == "CocoDataset":
                _require_same_order(settings, loop, classes)
            dataset.metainfo = dict(dataset.get("metainfo") or {}, classes=tuple(classes))
    published = settings.get("recipe.num_classes") or COCO_CLASSES
    for key, part in _parts_with_classes(settings.cfg.model, "model"):
        if part["num_classes"] == len(classes):
            continue
        if part["num_classes"] != published or settings.is_overridden(f"{key}.num_classes"):
            raise UserError(
                f"{key}.num_classes is {part['num_classes']}, but there are {len(classes)} "
                f"classes: {list(classes)}. Leave it out, and it follows the data."
            )
        settings.changes.append(f"{key}.num_classes: {published} -> {len(classes)} {classes}")
        part["num_classes"] = len(classes)


def _require_same_order(settings: Settings, loop: str, classes: Sequence[str]) -> None:
    annotations = annotations_of(settings, loop)
    if annotations and [name for name in annotations.classes if name in classes] != list(classes):
        raise UserError(
            f"Stock's CocoDataset numbers classes as {annotations.path} lists them, "
            f"{list(annotations.classes)}, but the model's are {list(classes)}."
        )


def _parts_with_classes(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, Mapping):
        if "num_classes" in node and not key.endswith("rpn_head"):  # proposals have one class
            yield key, node
        for name, child in node.items():
            yield from _parts_with_classes(child, f"{key}.{name}")
    elif isinstance(node, list | tuple):
        for index, child in enumerate(node):
            yield from _parts_with_classes(child, f"{key}.{index}")
