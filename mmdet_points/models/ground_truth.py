"""The labels of a batch as padded tensors, so that targets need no loop over images or objects."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..stack.torch_features import send


class GroundTruth(NamedTuple):
    """A box without area is no object, so padding is simply zeros. There is at least one slot."""

    boxes: Tensor  # (B, G, 4)
    labels: Tensor  # (B, G)
    canvas_sizes: Tensor  # (B, 2), the width and height of each image with its own padding

    @classmethod
    def of(cls, samples: Sequence[DetDataSample], device: torch.device) -> "GroundTruth":
        objects = [sample.gt_instances for sample in samples]
        tensors = (
            _padded([get_box_tensor(found.bboxes).float() for found in objects]),
            _padded([found.labels for found in objects]),
            torch.tensor([sample.pad_shape[1::-1] for sample in samples]),
        )
        return cls(*(send(tensor, device) for tensor in tensors))

    def by_object(self) -> tuple[Tensor, ...]:
        """The tensors whose second axis is G."""
        return self.boxes, self.labels

    def with_slots(self, count: int) -> "GroundTruth":
        return self._replace(boxes=_widened(self.boxes, count), labels=_widened(self.labels, count))


def _padded(tensors: list[Tensor]) -> Tensor:
    stacked = pad_sequence(tensors, batch_first=True)
    return _widened(stacked, max(stacked.shape[1], 1))


def _widened(tensor: Tensor, count: int) -> Tensor:
    batch, present, *rest = tensor.shape
    return torch.cat([tensor, tensor.new_zeros(batch, count - present, *rest)], 1)


def of_matched(values: Tensor, matches: Tensor) -> Tensor:
    """Looks (B, P) matches up in (B, G, ...) values: (B * P, ...). Non-matches read slot 0."""
    images = torch.arange(len(values), device=values.device)[:, None]
    return values[images, matches.clamp(min=0)].flatten(0, 1)
