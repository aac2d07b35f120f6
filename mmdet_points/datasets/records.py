"""What a reader of annotations gives, whatever the format."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.logging import print_log

from ..errors import UserError
from ..geometry.boxes import pairwise_iou
from ..geometry.landmarks import Skeleton
from ..geometry.masks import Mask, outlines_of
from ..geometry.outlines import Outline, outline_bounds
from ..tasks import BOXES, TASKS, task_named
from .problems import Problems

Id = int | str
_AGREEMENT = 0.7  # the least IoU of an annotated box and the bounds of its mask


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
    xywh: np.ndarray  # (N, 4), exactly as COCO states and scores them
    areas: np.ndarray  # (N,)
    crowds: np.ndarray  # (N,)
    is_untrained: np.ndarray  # (N,): scored, but not trained on
    problems: Problems
    # The rest is read only on request. Masks and keypoints are by object, for those that have them.
    masks: dict[int, Mask]
    keypoints: dict[int, np.ndarray]  # (K, 3): x, y and COCO's visibility
    skeleton: Skeleton | None

    @property
    def labelled(self) -> set[str]:
        """The tasks that the file has labels for."""
        return {name for name, task in TASKS.items() if task.labelled(self)}

    @property
    def has_cameras(self) -> bool:
        return False

    @cached_property
    def outlines(self) -> dict[int, Outline]:
        """Of the objects that have a mask and are no crowd."""
        masks = ((index, mask) for index, mask in self.masks.items() if not self.crowds[index])
        return {index: parts for index, mask in masks if (parts := outlines_of(mask))}

    @cached_property
    def fitting_outlines(self) -> dict[int, Outline]:
        """The outlines that agree with their boxes."""
        rows = list(self.outlines)
        boxes = torch.from_numpy(self.boxes()[rows]).float()
        around = torch.from_numpy(outline_bounds(list(self.outlines.values())))
        fits = pairwise_iou(boxes[:, None], around[:, None]).flatten() >= _AGREEMENT
        return {row: self.outlines[row] for row in compress(rows, fits.tolist())}

    def summary(self) -> str:
        classes = self.default_classes()
        counts = dict(images=len(self.images), objects=len(self.xywh))
        counts |= {t.noun: len(t.labelled(self)) for t in TASKS.values() if t.has_own_labels}
        listed = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        names = ", ".join(classes[:8]) + (", ..." if len(classes) > 8 else "")
        return f"{self.path}: {listed}, {len(classes)} classes ({names})"

    def default_classes(self) -> tuple[str, ...]:
        """Those that a model learns, unless it is told others."""
        return self.classes

    def spatial_labels(self, image: int, objects: Sequence[int]) -> dict[str, np.ndarray]:
        """For `LoadCuboids`, where the format has them."""
        return {}

    def boxes(self) -> np.ndarray:
        """(N, 4), as (x1, y1, x2, y2)."""
        return np.column_stack([self.xywh[:, :2], self.xywh[:, :2] + self.xywh[:, 2:]])

    def identity(self, index: int) -> tuple[Any, ...]:
        """What tells an object in another file on the same images: tools renumber annotations."""
        image = self.images[self.image_indices[index]]
        return id_key(image.id), *self.xywh[index].round(1).tolist()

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

    def objects_an_image(self, task: str = BOXES.name) -> np.ndarray:
        """How many there are to detect in each image."""
        rows = task_named(task).to_detect(self)
        return np.bincount(self.image_indices[rows][~self.crowds[rows]], minlength=len(self.images))

    def detection_limit(self, task: str = BOXES.name) -> int:
        """COCO's limit for an image, or for denser data one that leaves room for mistakes."""
        usual = task_named(task).max_detections
        most = int(self.objects_an_image(task).max(initial=0))
        return usual if most <= usual else usual * math.ceil(1.5 * most / usual)

    def objects_by_image(self) -> list[range]:
        ends = np.searchsorted(self.image_indices, np.arange(len(self.images) + 1)).tolist()
        return list(map(range, ends, ends[1:]))

    def labels_for(self, classes: Sequence[str]) -> np.ndarray:
        """(N,): each object's index in a model's classes, matched by name, or -1."""
        index_of = {name: index for index, name in enumerate(classes)}
        labels = [index_of.get(name, -1) for name in self.classes]
        return np.array(labels, dtype=np.int64)[self.class_indices]


def id_key(identifier: Any) -> str:
    """Tools write the same id as 7, 7.0 and "7", even within one file."""
    return str(int(identifier) if isinstance(identifier, float) else identifier)
