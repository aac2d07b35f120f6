"""Detections as named tensors of fixed shapes, so that only the last step waits for the device."""

from collections.abc import Sequence

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Detections = dict[str, Tensor]
"""Each is (B, N, ...): `scores`, `labels`, `bboxes`, and any others. Those of four axes are K
points each, as (x, y). An entry with a score of zero is no detection."""


def located(found: Detections) -> list[str]:
    """The names of the fields that hold coordinates."""
    return [name for name, values in found.items() if name == "bboxes" or values.ndim == 4]


def select(found: Detections, entries: Tensor) -> Detections:
    """Takes (B, M) entries of each image."""
    images = torch.arange(entries.shape[0], device=entries.device)[:, None]
    return {name: values[images, entries] for name, values in found.items()}


def best(found: Detections, count: int) -> Detections:
    return select(found, found["scores"].topk(min(count, found["scores"].shape[1])).indices)


def only(found: Detections, is_kept: Tensor) -> Detections:
    return dict(found, scores=found["scores"] * is_kept)


def pooled(views: Sequence[Detections]) -> Detections:
    """Of the same images."""
    return {name: torch.cat([view[name] for view in views], 1) for name in views[0]}


def batched(images: Sequence[Detections]) -> Detections:
    """From batches of one image each."""
    if len(images) == 1:
        return images[0]
    return {name: pad_sequence([found[name][0] for found in images], True) for name in images[0]}


def by_image(found: Detections) -> list[InstanceData]:
    """For detections that are in order, best first."""
    counts = found["scores"].count_nonzero(1).tolist()
    return [
        InstanceData(**{name: values[image, :count] for name, values in found.items()})
        for image, count in enumerate(counts)
    ]


def confident(found: InstanceData, min_score: float) -> InstanceData:
    """Those of one image that score at least this, on the host."""
    found = found.cpu()
    return found[(found.scores >= min_score).nonzero()[:, 0]]
