"""Per-class NMS and soft-NMS on the proposals of a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmcv.ops import batched_nms
from mmengine.structures import InstanceData
from torch.nn.utils.rnn import pad_sequence

from ..ops import merge_boxes, soft_nms


def suppress(
    images: Sequence[InstanceData], nms: Mapping[str, Any] | None, count: int
) -> list[InstanceData]:
    """Each image's best `count` detections. `nms` is None, or has the type "nms" or "soft_nms".

    The latter takes the arguments of `ops.soft_nms`, and a `merge_exponent` for `ops.merge_boxes`.
    """
    if nms is None:
        return [
            found[found.scores.argsort(descending=True, stable=True)[:count]] for found in images
        ]
    settings = dict(nms)
    kind = settings.pop("type")
    if kind == "soft_nms":
        return _soft(images, count, **settings)
    if kind != "nms":  # mmcv would pass any other text to eval()
        raise ValueError(f"expected an NMS of type 'nms' or 'soft_nms', got {kind!r}")
    return [
        found[batched_nms(found.bboxes, found.scores, found.labels, dict(nms))[1][:count]]
        if len(found)
        else found
        for found in images
    ]


def _soft(
    images: Sequence[InstanceData], count: int, merge_exponent: float | None = None, **settings: Any
) -> list[InstanceData]:
    def batch(name: str, padding: float = 0) -> torch.Tensor:
        return pad_sequence([found[name] for found in images], True, padding)

    boxes, scores, labels = batch("bboxes"), batch("scores", -torch.inf), batch("labels")
    kept, lowered = soft_nms(boxes, scores, labels=labels, max_count=count, **settings)
    merged = None
    if merge_exponent is not None:
        has_corners = "corner_scores" in images[0]
        weights = (
            batch("corner_scores") if has_corners else batch("scores")[..., None].repeat(1, 1, 2)
        )
        merged = merge_boxes(boxes, scores, kept, weights, merge_exponent, labels, **settings)
    results = []
    for image, length in enumerate((kept >= 0).sum(1).tolist()):
        results.append(found := images[image][kept[image, :length]])
        found.scores = lowered[image, :length]
        found.bboxes = found.bboxes if merged is None else merged[image, :length]
    return results
