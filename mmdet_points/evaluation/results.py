"""Predictions as COCO's result records."""

from collections.abc import Mapping
from typing import Any

from ..geometry.boxes import box_sizes
from ..tasks import TASKS

Result = dict[str, Any]
"""One of COCO's records, but with the model's `label` in place of a `category_id`."""


def results_of(sample: Mapping[str, Any], task: str, min_area: float = 0) -> list[Result]:
    """Detections whose box covers no more than a given `min_area` are left out."""
    found = {name: values.cpu().double() for name, values in sample["pred_instances"].items()}
    if min_area:
        is_kept = box_sizes(found["bboxes"]).prod(1) > min_area
        found = {name: values[is_kept] for name, values in found.items()}
    shapes = TASKS[task].coco_results(found, sample["ori_shape"][:2])
    return [
        dict(image_id=sample["img_id"], label=int(label), score=score, **shape)
        for label, score, shape in zip(
            found["labels"].tolist(), found["scores"].tolist(), shapes, strict=True
        )
    ]
