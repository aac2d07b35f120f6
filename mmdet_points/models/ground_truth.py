"""The labels of a batch as padded tensors, so that targets need no loop over images or objects."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..stack.torch_features import send
from .grid import Rows


class GroundTruth(NamedTuple):
    """A box without area is no object, so padding is simply zeros. There is at least one slot."""

    boxes: Tensor  # (B, G, 4)
    labels: Tensor  # (B, G)
    canvas_sizes: Tensor  # (B, 2), the width and height of each image with its own padding
    landmarks: dict[str, Tensor]  # by name, (B, G, K, 3)

    @classmethod
    def of(cls, samples: Sequence[DetDataSample], device: torch.device) -> "GroundTruth":
        objects = [sample.gt_instances for sample in samples]
        boxes = _padded([get_box_tensor(found.bboxes).float() for found in objects])
        labels = _padded([found.labels for found in objects])
        sizes = torch.tensor([sample.pad_shape[1::-1] for sample in samples])
        landmarks = {
            name: send(_padded([found.bboxes.landmarks[name] for found in objects]), device)
            for name in getattr(objects[0].bboxes, "landmarks", ())
        }
        return cls(send(boxes, device), send(labels, device), send(sizes, device), landmarks)

    def by_object(self) -> tuple[Tensor, ...]:
        """The tensors whose second axis is G."""
        return self.boxes, self.labels, *self.landmarks.values()

    def with_slots(self, count: int) -> "GroundTruth":
        landmarks = {name: _widened(labels, count) for name, labels in self.landmarks.items()}
        boxes, labels = _widened(self.boxes, count), _widened(self.labels, count)
        return GroundTruth(boxes, labels, self.canvas_sizes, landmarks)


def _padded(tensors: list[Tensor]) -> Tensor:
    stacked = pad_sequence(tensors, batch_first=True)
    return _widened(stacked, max(stacked.shape[1], 1))


def _widened(tensor: Tensor, count: int) -> Tensor:
    batch, present, *rest = tensor.shape
    return torch.cat([tensor, tensor.new_zeros(batch, count - present, *rest)], 1)


def of_matched(values: Tensor, matches: Tensor, rows: Rows = slice(None)) -> Tensor:
    """Looks the rows of (B, P) matches up in (B, G, ...) values. Non-matches read slot 0."""
    images = torch.arange(len(values), device=values.device)[:, None]
    return values.flatten(0, 1)[(images * values.shape[1] + matches.clamp(min=0)).flatten()[rows]]
