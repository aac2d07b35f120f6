"""COCO's box metrics, computed by hotcoco on what our reader finds in the annotation file."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from ..datasets import Annotations, read_annotations
from ..errors import UserError

# In the order of COCO's summary, with mmdet's names.
_STATISTICS = (
    *("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l"),
    *("AR@1", "AR@10", "AR@100", "AR_s", "AR_m", "AR_l"),
)


@METRICS.register_module()
class PointCocoMetric(BaseMetric):
    """Gives unrounded scores for the images that were predicted. -1 means no such objects."""

    default_prefix = "coco"

    def __init__(self, ann_file: str, metric: str | Sequence[str] = "bbox", **base: Any) -> None:
        super().__init__(**base)
        asked = [metric] if isinstance(metric, str) else list(metric)
        if set(asked) != {"bbox"}:
            raise UserError(f"Cannot evaluate {' '.join(asked)}: this model gives only bbox.")
        self.annotations = read_annotations(ann_file)

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            found = sample["pred_instances"]
            boxes, scores, labels = (
                found[field].cpu().double().numpy() for field in ("bboxes", "scores", "labels")
            )
            boxes = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
            self.results.append((sample["img_id"], np.column_stack([boxes, scores, labels])))

    def compute_metrics(self, results: list[tuple[Any, np.ndarray]]) -> dict[str, float]:
        number_of = _image_numbers(self.annotations)
        foreign = [image_id for image_id, _ in results if image_id not in number_of]
        if foreign:
            raise UserError(
                f"The evaluator's {self.annotations.path} has no image {foreign[0]!r}: "
                "its ann_file must be that of the data set."
            )
        truth = _as_coco(self.annotations, self.dataset_meta["classes"])
        detections = [
            dict(image_id=number_of[image_id], category_id=int(label) + 1, bbox=box, score=score)
            for image_id, rows in results
            for *box, score, label in rows.tolist()
        ]
        evaluation = hotcoco.COCOeval(truth, truth.load_res(detections), "bbox")
        evaluation.params.imgIds = sorted(number_of[image_id] for image_id, _ in results)
        evaluation.evaluate()
        evaluation.accumulate()
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.summarize()
        scores = zip(_STATISTICS, evaluation.stats, strict=True)
        return {f"bbox_{name}": float(score) for name, score in scores}


def _image_numbers(annotations: Annotations) -> dict[Any, int]:
    """Evaluators need integer ids. These keep the ids' order, which settles tied scores."""
    ids = sorted((image.id for image in annotations.images), key=lambda i: (isinstance(i, str), i))
    return {image_id: number for number, image_id in enumerate(ids, 1)}


def _as_coco(annotations: Annotations, classes: Sequence[str]) -> hotcoco.COCO:
    number_of = _image_numbers(annotations)
    columns = (
        annotations.image_indices,
        annotations.labels_for(classes),
        annotations.boxes,
        annotations.areas,
        annotations.crowds,
    )
    objects = [
        dict(
            id=number,
            image_id=number_of[annotations.images[image].id],
            category_id=label + 1,
            bbox=box,
            area=area,
            iscrowd=int(crowd),
        )
        for number, (image, label, box, area, crowd) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True), 1
        )
        if label >= 0
    ]
    return hotcoco.COCO(
        dict(
            images=[dict(id=number) for number in number_of.values()],
            annotations=objects,
            categories=[dict(id=i, name=name) for i, name in enumerate(classes, 1)],
        )
    )
