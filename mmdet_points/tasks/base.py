"""What every task says of itself, and what it may ask of the layers above it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from torch import Tensor

from ..errors import UserError
from ..geometry.affine import is_mirror, is_upright
from ..geometry.landmarks import Skeleton, mirror_order
from ..geometry.masks import Mask
from ..geometry.outlines import Outline

Fields = Mapping[str, Tensor]
"""Named tensors of one object or of several, as in `pred_instances`."""


class Labels(Protocol):
    """What tasks read of `datasets.Annotations`. Mappings are by the index of the object."""

    @property
    def path(self) -> Path: ...
    @property
    def xywh(self) -> np.ndarray: ...
    @property
    def crowds(self) -> np.ndarray: ...
    @property
    def masks(self) -> Mapping[int, Mask]: ...
    @property
    def outlines(self) -> Mapping[int, Outline]: ...
    @property
    def fitting_outlines(self) -> Mapping[int, Outline]: ...
    @property
    def keypoints(self) -> Mapping[int, np.ndarray]: ...
    @property
    def has_cameras(self) -> bool: ...
    def boxes(self) -> np.ndarray: ...
    def joints(self) -> list[str]: ...
    def identity(self, index: int) -> tuple[Any, ...]: ...
    def warn(self, message: str) -> None: ...


class Pen(Protocol):
    """Draws one object, in its class's colour. Points are in pixels of the image."""

    @property
    def skeleton(self) -> Skeleton | None: ...  # None if the object's class has no joints
    @property
    def camera(self) -> Tensor | None: ...
    def lines(self, ends: Tensor, edged: bool = False) -> None: ...
    def outline(self, ring: Tensor, weight: int) -> None: ...
    def tint(self, ring: Tensor) -> None: ...
    def dots(self, points: Tensor, white: bool = False) -> None: ...


class Task:
    """One thing that is labelled and predicted of an object.

    Most tasks are made of landmarks: (N, K, 3) labels or (..., K, 2) predictions, as in
    `geometry.landmarks`. The defaults here suit points that simply move with the image.
    """

    name: str  # in configs, `eval` and the keys of metrics
    noun: str  # the plural, for people
    field: str  # of its predictions
    landmarks: str | None = None  # the field of its points

    # Labels

    has_skeleton = False  # whether its points are joints, which only some classes have
    needs_masks = False  # whether its landmarks are made from them
    has_own_labels = True  # whether scoring it takes more of a file than the boxes

    def labelled(self, labels: Labels) -> Collection[int]:
        """The objects that have labels for this task."""
        raise NotImplementedError

    def to_detect(self, labels: Labels) -> list[int] | slice:
        """The objects that a model of this task should find."""
        return slice(None)

    def landmarks_of(self, labels: Labels, contour_points: int, poses: Labels) -> np.ndarray:
        """(N, K, 3), to train on. `poses` is where the keypoints are, which may be `labels`."""
        raise NotImplementedError

    # Affine maps

    def mirror_order(self, count: int, skeleton: Skeleton | None) -> list[int] | None:
        """Which point takes each one's place in a mirrored image. None if that is not known."""
        return mirror_order(self.landmarks or "", count, skeleton)

    def reordered(self, points: Tensor, matrix: np.ndarray, order: list[int] | None) -> Tensor:
        """Landmarks that `matrix` has moved, in the order in which they would now be labelled.

        Args:
            matrix: Only its linear part matters.
            order: Their `mirror_order`, if it depends on a skeleton.
        """
        if is_mirror(matrix):
            if (order := order or self.mirror_order(points.shape[-2], None)) is None:
                raise UserError("Keypoints cannot be mirrored without the skeleton's flip_pairs.")
            points = points[..., order, :]
        return points if is_upright(matrix) else self.restarted(points, matrix)

    def restarted(self, points: Tensor, matrix: np.ndarray) -> Tensor:
        """From their proper first point, once `matrix` has moved the top of the object."""
        return points

    def fitted(self, labels: Tensor, boxes: Tensor, outlines: Sequence[Outline]) -> Tensor:
        """The labels of turned objects, given what is visible of them and the boxes around that."""
        return labels

    def clip_(self, labels: np.ndarray, size: Sequence[int]) -> None:
        """Takes labels to their nearest points in an image of (width, height)."""
        labels[..., :2] = np.minimum(np.maximum(labels[..., :2], 0), np.array(size, labels.dtype))

    # Scores

    iou_type: str | None = None  # COCO's measure of overlap, if COCO scores this task
    max_detections = 100  # that COCO counts of a class in an image
    statistics: tuple[str, ...] = (  # in the order of COCO's summary, with MMDetection's names
        *("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l"),
        *("AR@1", "AR@10", "AR@{}", "AR_s", "AR_m", "AR_l"),
    )

    def coco_truth(self, labels: Labels, index: int, shape: Sequence[int]) -> dict[str, Any]:
        """What this task adds to COCO's record of an object, in an image of that shape.

        An object without the task's labels is ignored: detecting it is neither right nor wrong.
        """
        return {}

    def coco_results(self, found: Fields, shape: Sequence[int]) -> list[dict[str, Any]]:
        """What this task adds to COCO's record of each detection."""
        raise NotImplementedError

    # Records and pictures

    written_as: ClassVar[Mapping[str, str]] = {}  # in one object's record, by predicted field
    box_weight = 2  # of the line of the box that is drawn with it, where 0 is none
    fills_box = False  # whether a model's other points would clutter it

    def shown(self, labels: Tensor) -> Tensor:
        """The (..., K, 2) points to draw of labels. One that is not a number is left out."""
        return labels[..., :2]

    def is_drawn(self, fields: Fields, pen: Pen) -> bool:
        return self.field in fields

    def draw(self, fields: Fields, pen: Pen, drawn: Sequence["Task"]) -> None:
        """One object. `drawn` are all the tasks that are drawn of it."""
        raise NotImplementedError

    def footprints(self, found: Fields) -> Tensor | None:
        """For a view from above: (N, 4, 2) corners on the ground, in metres, the front first."""
        return None
