"""Carries landmarks through MMDetection's own transforms, by riding on the boxes that they move."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from mmdet.structures.bbox import HorizontalBoxes
from torch import Tensor

from ..errors import UserError
from ..geometry import affine
from ..geometry.outlines import Outline, outline_bounds
from ..tasks import task_of_landmarks
from .carried_outlines import CarriedOutlines


class LandmarkBoxes(HorizontalBoxes):
    """Boxes with (N, K, 3) labels by name, which follow selecting, clipping and any affine map.

    A turn or a shear makes each box anew, around the object's outline or, where that is not known,
    around the box as it first was. Each task then fits its landmarks to it.
    """

    def __init__(
        self,
        boxes: Any,
        landmarks: dict[str, Tensor],
        mirror_orders: dict[str, list[int] | None],
        attributes: dict[str, Tensor] | None = None,
        outlines: Sequence[Outline] | None = None,
    ) -> None:
        super().__init__(boxes, dtype=torch.float32)
        self.landmarks, self.mirror_orders = landmarks, mirror_orders
        self.attributes = attributes or {}  # other labels, by object
        self._outlines = None if outlines is None else CarriedOutlines.of(outlines)
        self._is_turned = False

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "LandmarkBoxes":
        mapped = copy.copy(self)
        mapped.tensor = change(self.tensor)
        mapped.landmarks = {name: change(labels) for name, labels in self.landmarks.items()}
        mapped.attributes = {name: change(values) for name, values in self.attributes.items()}
        return mapped

    def __getitem__(self, index: Any) -> "LandmarkBoxes":
        rows = torch.arange(len(self))[index].reshape(-1)
        chosen = self._mapped(lambda tensor: tensor[rows])
        chosen._outlines = self._outlines and self._outlines.select(rows.tolist())
        return chosen

    def clone(self) -> "LandmarkBoxes":
        return self._mapped(Tensor.clone)

    def __deepcopy__(self, memo: Any) -> "LandmarkBoxes":
        return self.clone()

    def to(self, *args: Any, **kwargs: Any) -> "LandmarkBoxes":
        return self._mapped(lambda tensor: tensor.to(*args, **kwargs))

    def without_outlines(self) -> "LandmarkBoxes":
        """For the end of a pipeline, since no model reads them."""
        bare = copy.copy(self)
        bare._outlines, bare._is_turned = None, False
        return bare

    @classmethod
    def cat(cls, box_list: Sequence["LandmarkBoxes"], dim: int = 0) -> "LandmarkBoxes":
        first = box_list[0]
        landmarks, attributes = (
            {
                name: torch.cat([getattr(boxes, kind)[name] for boxes in box_list])
                for name in getattr(first, kind)
            }
            for kind in ("landmarks", "attributes")
        )
        boxes = torch.cat([boxes.tensor for boxes in box_list])
        joined = cls(boxes, landmarks, first.mirror_orders, attributes)
        if any(boxes._outlines for boxes in box_list):
            joined._outlines = CarriedOutlines.cat([boxes._carried() for boxes in box_list])
            joined._is_turned = any(boxes._is_turned for boxes in box_list)
        return joined

    def rescale_(self, scale_factor: Sequence[float]) -> None:
        self._move(affine.scaling(scale_factor))

    def translate_(self, distances: Sequence[float]) -> None:
        self._move(affine.translation(distances))

    def flip_(self, img_shape: Sequence[int], direction: str = "horizontal") -> None:
        self._move(affine.mirroring(img_shape[1::-1], direction))

    def rotate_(self, center: Sequence[float], angle: float) -> None:
        self.project_(affine.rotation(center, angle))

    def project_(self, homography_matrix: Tensor | np.ndarray) -> None:
        matrix = np.asarray(homography_matrix, np.float64)
        if not affine.is_affine(matrix):
            raise UserError("Landmarks follow any affine map, but not a change of perspective.")
        if affine.keeps_boxes(matrix):
            self._move(matrix)
        else:
            self._outlines, self._is_turned = self._carried().within(self.numpy()), True
            self._follow(matrix)
            self._fit_to_outlines(list(range(len(self))))

    def clip_(self, img_shape: Sequence[int]) -> None:
        """An upright box is only clamped, as in MMDetection. A turned one stays tight."""
        whole = self.tensor.clone() if self._is_turned else None
        super().clip_(img_shape)
        if whole is not None and (cut := (whole != self.tensor).any(1).nonzero()[:, 0].tolist()):
            self._outlines = self._carried().within(self.numpy())
            self._fit_to_outlines(cut)
            super().clip_(img_shape)  # an outline may keep a slight overhang
        for name, labels in self.landmarks.items():
            task_of_landmarks(name).clip_(labels.numpy(), img_shape[1::-1])

    def resize_(self, scale_factor: Sequence[float]) -> NoReturn:
        raise UserError("Landmarks move with the image, so their boxes cannot be resized alone.")

    def _move(self, matrix: np.ndarray) -> None:
        """For a map that keeps boxes boxes. One that is inside out stays so."""
        self._follow(matrix)
        corners = affine.mapped(self.numpy().reshape(-1, 2, 2), matrix)
        is_reversed = matrix[:2, 0] + matrix[:2, 1] < 0
        corners = np.where(is_reversed, corners[:, ::-1], corners)
        self.tensor = torch.from_numpy(corners.reshape(-1, 4))

    def _follow(self, matrix: np.ndarray) -> None:
        """Moves all that rides on the boxes."""
        self._outlines = self._outlines and self._outlines.moved(matrix)
        for name, labels in self.landmarks.items():
            points = labels.numpy()[..., :2]  # at these sizes NumPy is several times as fast
            points[:] = affine.mapped(points, matrix)
            order = self.mirror_orders.get(name)
            self.landmarks[name] = task_of_landmarks(name).reordered(labels, matrix, order)

    def _carried(self) -> CarriedOutlines:
        return self._outlines or CarriedOutlines.of([()] * len(self))

    def _fit_to_outlines(self, rows: list[int]) -> None:
        chosen = self._carried().select(rows)
        outlines = chosen.placed()
        boxes = self.tensor[rows] = torch.from_numpy(outline_bounds(outlines))
        known = [
            parts if is_known else ()
            for parts, is_known in zip(outlines, chosen.is_known, strict=True)
        ]
        for name, labels in self.landmarks.items():
            labels[rows] = task_of_landmarks(name).fitted(labels[rows], boxes, known)
