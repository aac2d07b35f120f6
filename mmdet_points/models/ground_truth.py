"""The labels of a batch as padded tensors, so that targets need no loop over images or objects."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_map

from ..stack.torch_features import send
from .grid import Rows


class GroundTruth(NamedTuple):
    """A box without area is no object, so padding is simply zeros. There is at least one slot."""

    boxes: Tensor  # (B, G, 4)
    labels: Tensor  # (B, G)
    canvas_sizes: Tensor  # (B, 2), the width and height of each image with its own padding
    landmarks: Mapping[str, Tensor]  # by name, (B, G, K, 3)
    attributes: Mapping[str, Tensor] = {}  # by name, (B, G, ...): see `CameraBoxes`, and below

    @classmethod
    def of(
        cls, samples: Sequence[DetDataSample], device: torch.device, with_ignored: bool = False
    ) -> "GroundTruth":
        """`with_ignored` lets crowds and their like in, marked by the attribute "is_ignored"."""
        objects = [_with_ignored(s) if with_ignored else s.gt_instances for s in samples]

        def stacked(tensors: list[Tensor]) -> Tensor:
            padded = pad_sequence(tensors, batch_first=True)
            return send(padded if padded.shape[1] else _widened(padded, 1), device)

        def carried(kind: str) -> dict[str, Tensor]:
            riders = [getattr(found.bboxes, kind, {}) for found in objects]
            return {name: stacked([rider[name] for rider in riders]) for name in riders[0]}

        attributes = carried("attributes")
        if with_ignored:  # they follow the objects
            counts = torch.tensor([[len(sample.gt_instances)] for sample in samples])
            slots = torch.arange(max(1, *map(len, objects)))
            attributes["is_ignored"] = send(slots >= counts, device)
        return cls(
            stacked([get_box_tensor(found.bboxes).float() for found in objects]),
            stacked([found.labels for found in objects]),
            send(torch.tensor([sample.pad_shape[1::-1] for sample in samples]), device),
            carried("landmarks"),
            attributes,
        )

    def clipped_boxes(self, margin: float) -> Tensor:
        """Within their canvases, and this many pixels short of the right and bottom edges."""
        return self.boxes.clamp(min=0).minimum((self.canvas_sizes - margin).repeat(1, 2)[:, None])

    def by_object(self) -> tuple[Tensor, ...]:
        """The tensors whose second axis is G."""
        return self.boxes, self.labels, *self.landmarks.values(), *self.attributes.values()

    def of_images(self, images: slice) -> "GroundTruth":
        return tree_map(lambda values: values[images], self)

    def with_slots(self, count: int) -> "GroundTruth":
        landmarks, attributes = (
            {name: _widened(values, count) for name, values in named.items()}
            for named in (self.landmarks, self.attributes)
        )
        boxes, labels = _widened(self.boxes, count), _widened(self.labels, count)
        return GroundTruth(boxes, labels, self.canvas_sizes, landmarks, attributes)


def _with_ignored(sample: DetDataSample) -> InstanceData:
    ignored = sample.get("ignored_instances")
    return InstanceData.cat([sample.gt_instances, ignored]) if ignored else sample.gt_instances


def _widened(tensor: Tensor, count: int) -> Tensor:
    return F.pad(tensor, (0, 0) * (tensor.ndim - 2) + (0, count - tensor.shape[1]))


def of_matched(values: Tensor, matches: Tensor, rows: Rows = slice(None)) -> Tensor:
    """Looks the rows of (B, P) matches up in (B, G, ...) values. Non-matches read slot 0."""
    images = torch.arange(len(values), device=values.device)[:, None]
    return values.flatten(0, 1)[(images * values.shape[1] + matches.clamp(min=0)).flatten()[rows]]
