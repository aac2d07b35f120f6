"""Predictions as COCO's result records."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..datasets.masks import rle_of
from ..geometry.boxes import box_sizes

Result = dict[str, Any]
"""One of COCO's records, but with the model's `label` in place of a `category_id`."""


def results_of(sample: Mapping[str, Any], task: str, min_area: float = 0) -> list[Result]:
    """Detections whose box covers no more than a given `min_area` are left out."""
    found = {name: values.cpu().double() for name, values in sample["pred_instances"].items()}
    if min_area:
        is_kept = box_sizes(found["bboxes"]).prod(1) > min_area
        found = {name: values[is_kept] for name, values in found.items()}
    if task == "bbox":
        field, boxes = "bbox", found["bboxes"]
        values = np.column_stack([boxes[:, :2], box_sizes(boxes)]).tolist()
    elif task == "segm":
        field, shape = "segmentation", sample["ori_shape"][:2]
        values = [rle_of([contour], shape) for contour in found["contours"].numpy()]
    else:
        field, points = "keypoints", found["keypoints"].numpy()
        values = [np.insert(joints, 2, 1, axis=1).ravel().tolist() for joints in points]
    return [
        {"image_id": sample["img_id"], "label": int(label), "score": score, field: value}
        for label, score, value in zip(
            found["labels"].tolist(), found["scores"].tolist(), values, strict=True
        )
    ]
