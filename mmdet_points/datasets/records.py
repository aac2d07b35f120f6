"""What a reader of annotations gives, whatever the format."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.logging import print_log

from ..errors import UserError
from ..geometry.landmarks import Skeleton
from .masks import Mask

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

    def default_classes(self) -> tuple[str, ...]:
        """Those that a model learns, unless it is told others."""
        return self.classes

    def spatial_labels(self, image: int, objects: Sequence[int]) -> dict[str, np.ndarray]:
        """For `LoadCuboids`, where the format has them."""
        return {}

    def corners(self) -> np.ndarray:
        """(N, 4), as (x1, y1, x2, y2)."""
        return np.column_stack([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]])

    def identity(self, index: int) -> tuple[Any, ...]:
        """What tells an object in another file on the same images: tools renumber annotations."""
        return id_key(self.images[self.image_indices[index]].id), *self.boxes[index].round(
            1
        ).tolist()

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


def id_key(identifier: Any) -> str:
    """Tools write the same id as 7, 7.0 and "7", even within one file."""
    return str(int(identifier) if isinstance(identifier, float) else identifier)
