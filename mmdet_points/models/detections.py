"""Detections as named tensors of fixed shapes, so that only the last step waits for the device."""

from collections.abc import Sequence

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Detections = dict[str, Tensor]
"""Each is (B, N, ...): `scores`, `labels`, `bboxes`, and any others. Those of four axes are K
points each, as (x, y). An entry with a score of zero is no detection."""

CHECKED_PROPOSALS = 20  # of an image, where two ways to predict are compared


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


def has_twin(expected: Detections, actual: Detections, slack: float = 1) -> Tensor:
    """(B, N): which expected entries have an actual one like them in all their fields. That is the
    same label, a score within 0.01 and coordinates within about a pixel, each times `slack`."""
    is_alike = []
    for name, values in expected.items():
        tolerance = dict(labels=0, scores=0.01).get(name, 1 + 0.005 * values.abs().max())
        gaps = (values[:, :, None] - actual[name][:, None]).abs()
        is_alike.append(gaps[..., None].flatten(3).amax(3) <= slack * tolerance)
    return torch.stack(is_alike).all(0).any(2)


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
