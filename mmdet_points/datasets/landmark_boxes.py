"""Carries landmarks through mmdet's own transforms, by riding on the boxes that those move."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from mmdet.structures.bbox import HorizontalBoxes
from torch import Tensor

from ..errors import UserError
from ..geometry.boxes import bounds, box_centers
from ..geometry.views import MIRRORED_AXES


class LandmarkBoxes(HorizontalBoxes):
    """Boxes that hold (N, K, 3) labels by name. They follow selecting, resizing, translating,
    clipping and mirroring. Other transforms would change which point is which, and are refused."""

    def __init__(
        self,
        boxes: Any,
        landmarks: dict[str, Tensor],
        mirror_orders: dict[str, list[int] | None],
        attributes: dict[str, Tensor] | None = None,
    ) -> None:
        super().__init__(boxes, dtype=torch.float32)
        self.landmarks, self.mirror_orders = landmarks, mirror_orders
        self.attributes = attributes or {}  # other labels, by object

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "LandmarkBoxes":
        mapped = copy.copy(self)
        mapped.tensor = change(self.tensor)
        mapped.landmarks = {name: change(labels) for name, labels in self.landmarks.items()}
        mapped.attributes = {name: change(values) for name, values in self.attributes.items()}
        return mapped

    def __getitem__(self, index: Any) -> "LandmarkBoxes":
        rows = torch.arange(len(self))[index].reshape(-1)
        return self._mapped(lambda tensor: tensor[rows])

    def clone(self) -> "LandmarkBoxes":
        return self._mapped(Tensor.clone)

    def __deepcopy__(self, memo: Any) -> "LandmarkBoxes":
        return self.clone()

    def to(self, *args: Any, **kwargs: Any) -> "LandmarkBoxes":
        return self._mapped(lambda tensor: tensor.to(*args, **kwargs))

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
        return cls(boxes, landmarks, first.mirror_orders, attributes)

    def rescale_(self, scale_factor: Sequence[float]) -> None:
        super().rescale_(scale_factor)
        for labels in self.landmarks.values():
            labels[..., :2] *= labels.new_tensor(scale_factor)

    def translate_(self, distances: Sequence[float]) -> None:
        super().translate_(distances)
        for labels in self.landmarks.values():
            labels[..., :2] += labels.new_tensor(distances)

    def clip_(self, img_shape: Sequence[int]) -> None:
        """An outline is cut off at the edge, with its box. A keypoint beyond it is flagged -1."""
        super().clip_(img_shape)
        for name, labels in self.landmarks.items():
            inside = labels[..., :2].clamp(min=0).minimum(labels.new_tensor(img_shape[1::-1]))
            if name == "keypoints":
                is_lost = ((inside - labels[..., :2]).abs() >= 0.5).any(-1)
                labels[..., 2] = torch.where(is_lost, -labels[..., 2].abs(), labels[..., 2])
            labels[..., :2] = inside

    def flip_(self, img_shape: Sequence[int], direction: str = "horizontal") -> None:
        super().flip_(img_shape, direction)
        for axis in MIRRORED_AXES[direction]:
            for name, labels in self.landmarks.items():
                order = self.mirror_orders[name]
                if order is None:
                    raise UserError(
                        "Keypoints cannot be mirrored without the skeleton's flip_pairs."
                    )
                labels[..., axis] = img_shape[1 - axis] - labels[..., axis]
                labels = labels[:, order]
                # Any mirror swaps left and right. Upside down, an outline also starts elsewhere.
                self.landmarks[name] = (
                    labels if axis == 0 or name == "keypoints" else _from_top(name, labels)
                )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError("Landmarks follow only resizing, cropping, shifting and flips.")

    rotate_ = project_ = resize_ = _refuse


def _from_top(name: str, labels: Tensor) -> Tensor:
    if name == "extremes":
        return labels.roll(2, 1)
    box = bounds(labels[..., :2])
    top_middle = torch.stack([box_centers(box)[:, 0], box[:, 1]], 1)
    start = (labels[..., :2] - top_middle[:, None]).norm(dim=2).argmin(1, keepdim=True)
    order = (start + torch.arange(labels.shape[1])) % labels.shape[1]
    return labels.take_along_dim(order[..., None], 1)
