"""Fits a model to the data's classes, and to the number of objects in its images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..datasets.spec import DataSpec, Part
from ..errors import UserError
from .config_files import leaves, value_at
from .draft import Draft
from .heads import declared_tasks, is_pose_model

COCO_CLASSES = 80  # what a published config says, unless its recipe differs: not the user's choice
_LIMITS = {
    f"model.test_cfg.{name}": share
    for name, share in dict(max_per_img=1, peaks=1, per_view=3, nms_pre=5, pairs=10).items()
} | {"tta_model.voting.max_per_img": 1}  # each in multiples of the detections that are wanted


def fit_classes(draft: Draft, spec: DataSpec, known: Sequence[str] | None = None) -> list[str]:
    """To those that are `known` from a checkpoint, or else the config's, or else the data's."""
    first = next(iter(spec.parts))
    classes = list(known or _configured(draft, first) or _in_the_data(draft, spec.main))
    for loop, part in spec.parts.items():
        named = _configured(draft, loop)
        if named is not None and list(named) != classes:
            raise UserError(
                f"{loop}_dataloader names the classes {list(named)}, but the model's are {classes}."
            )
        if not draft.has_our_dataset(loop):
            _require_same_order(part, classes)
        dataset = draft.get(draft.dataset_keys(loop)[0])
        dataset.metainfo = dict(dataset.get("metainfo") or {}, classes=tuple(classes))

    published = draft.get("recipe.num_classes") or COCO_CLASSES
    for key, count in list(leaves(draft.cfg.model, "model")):
        is_proposals = key.endswith("rpn_head.num_classes")  # which have one class
        if not key.endswith(".num_classes") or is_proposals or count == len(classes):
            continue
        if count != published or draft.is_overridden(key):
            raise UserError(
                f"{key} is {count}, but there are {len(classes)} classes: {classes}. Leave it out, "
                "and it follows the data."
            )
        draft.set(key, len(classes), "the data's classes")
    return classes


def fit_limits(draft: Draft, spec: DataSpec, trained: Mapping[str, Any]) -> None:
    """Makes room for the objects of dense images. `trained` is a checkpoint's config."""
    task = declared_tasks(draft).lead
    counts = spec.objects_an_image(task)
    limit, most = spec.detection_limit(task), counts.max(initial=0)
    for key, share in _LIMITS.items():
        if (value := draft.get(key)) is None:
            continue
        needed = value_at(trained, key) or 0
        # CornerNet's 70 peaks fall short of COCO's few densest images too, and stay as published.
        if most > 100 or np.percentile([0, *counts], 99) * share > value:
            needed = max(needed, share * limit)
        if needed > value:
            draft.adapt(key, needed, f"up to {most} objects in an image")


def _configured(draft: Draft, loop: str) -> Sequence[str] | None:
    classes = draft.get(f"{draft.dataset_key(loop)}.metainfo.classes")
    return [classes] if isinstance(classes, str) else classes  # ("cat") lacks its comma


def _in_the_data(draft: Draft, part: Part) -> Sequence[str]:
    skeleton = part.annotations.skeleton if is_pose_model(draft) else None
    return skeleton["classes"] if skeleton else part.annotations.default_classes()


def _require_same_order(part: Part, classes: list[str]) -> None:
    listed = list(part.annotations.classes)
    if [name for name in listed if name in classes] != classes:
        raise UserError(
            f"MMDetection's CocoDataset numbers classes as {part.annotations.path} lists them, "
            f"{listed}, but the model's are {classes}."
        )
