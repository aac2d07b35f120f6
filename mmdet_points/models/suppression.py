"""Per-class NMS and soft-NMS on the proposals of a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from mmcv.ops import batched_nms
from torch import Tensor

from ..ops import backend, merge_boxes, soft_nms, verdicts
from .detections import Detections, best, only, select

_HARD_SETTINGS = ("type", "iou_threshold", "offset")


def suppress(
    found: Detections, nms: Mapping[str, Any] | None, count: int, min_score: float
) -> Detections:
    """Each image's best `count` detections, in order. `nms` is None or "nms" or "soft_nms" by type.

    The latter takes the arguments of `ops.soft_nms`, and a `merge_exponent` for `ops.merge_boxes`.
    """
    found = only(found, found["scores"] > min_score)
    weights = found.pop("corner_scores", None)
    if nms is None:
        return best(found, count)
    settings = {name: value for name, value in nms.items() if name != "type"}
    if nms["type"] == "nms":
        settings = {name: value for name, value in nms.items() if name in _HARD_SETTINGS}
        if not (backend.is_exporting() or verdicts.approves("soft_nms", found["scores"].float())):
            return _hard(found, settings, count)
        # The same at a fixed size, for the whole batch. NMS spares a box right at the threshold.
        above = float(np.nextafter(np.float32(nms["iou_threshold"]), np.float32(2)))
        settings = dict(
            method="naive", iou_threshold=above, offset=nms.get("offset", 0), min_score=1e-30
        )
    elif nms["type"] != "soft_nms":  # mmcv would pass any other text to eval()
        raise ValueError(f"expected an NMS of type 'nms' or 'soft_nms', got {nms['type']!r}")
    kept = _soft(found, weights, count, **settings)
    return only(kept, kept["scores"] > min_score)


def _hard(found: Detections, settings: dict[str, Any], count: int) -> Detections:
    kept = found["labels"].new_full((len(found["labels"]), count), -1)
    for image, scores in enumerate(found["scores"]):
        if len(live := scores.nonzero()[:, 0]):
            boxes, labels = found["bboxes"][image, live], found["labels"][image, live]
            chosen = batched_nms(boxes, scores[live], labels, settings)[1][:count]
            kept[image, : len(chosen)] = live[chosen]
    return only(select(found, kept), kept >= 0)


def _soft(
    found: Detections,
    weights: Tensor | None,
    count: int,
    merge_exponent: float | None = None,
    **settings: Any,
) -> Detections:
    boxes, labels = found["bboxes"], found["labels"]
    scores = torch.where(found["scores"] > 0, found["scores"], -torch.inf)
    kept, lowered = soft_nms(boxes, scores, labels=labels, max_count=count, **settings)
    result = dict(select(found, kept.clamp(min=0)), scores=lowered.clamp(min=0))
    if merge_exponent is not None:
        weights = torch.stack([found["scores"]] * 2, -1) if weights is None else weights
        result["bboxes"] = merge_boxes(
            boxes, scores, kept, weights, merge_exponent, labels, **settings
        )
    return result
