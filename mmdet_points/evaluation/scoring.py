"""COCO's scores, computed by hotcoco on what our reader finds in the annotation file."""

import contextlib
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import hotcoco
import numpy as np
from terminaltables import AsciiTable

from ..datasets import Annotations
from ..tasks import BOXES, TASKS
from .results import Result

Shapes = Mapping[Any, Sequence[int]]
"""The height and width of each image that is scored, by its id."""


class Scores(NamedTuple):
    summary: dict[str, float]  # -1 where there are no such objects
    by_class: dict[str, tuple[float, ...]]  # AP, AP50 and AP75 of the classes that have objects

    def table(self, title: str) -> str:
        overall = tuple(self.summary[name] for name in ("mAP", "mAP_50", "mAP_75"))
        rows = [*self.by_class.items(), ("all", overall)]
        cells = [[name, *(f"{value:.3f}" for value in values)] for name, values in rows]
        table = AsciiTable([[title, "AP", "AP50", "AP75"], *cells])
        table.inner_footing_row_border = True
        limit = self.summary["max_detections"]
        return f"{table.table}\nUp to {limit} detections of a class in an image count."


def score(
    task: str,
    annotations: Annotations,
    classes: Sequence[str],
    results: Sequence[Result],
    shapes: Shapes,
    sigmas: Sequence[float] = (),
) -> Scores:
    """Scores the images that both the file and `shapes` list."""
    evaluation = _evaluation(task, annotations, classes, results, shapes)
    if TASKS[task].has_skeleton:
        evaluation.params.kpt_oks_sigmas = list(sigmas)
    evaluation.evaluate()
    evaluation.accumulate()
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "hotcoco: .* differ")
        evaluation.summarize()

    names = TASKS[task].statistics
    limit = annotations.detection_limit(task)
    # Thresholds, recalls, classes, areas, limits: all areas, and the most detections.
    by_threshold = np.asarray(evaluation.eval["precision"])[..., 0, -1].mean(1).T
    return Scores(
        {name.format(limit): float(v) for name, v in zip(names, evaluation.stats, strict=True)}
        | dict(max_detections=limit),
        {
            name: (ap.mean(), ap[0], ap[5])
            for name, ap in zip(classes, by_threshold, strict=True)
            if ap[0] >= 0
        },
    )


def false_discovery(
    annotations: Annotations,
    classes: Sequence[str],
    results: Sequence[Result],
    shapes: Shapes,
) -> dict[str, float]:
    """Shares from 0 to 1, or -1 where there are no such objects."""
    evaluation = _evaluation(BOXES.name, annotations, classes, results, shapes)
    evaluation.params.iou_thrs = [step / 20 for step in range(1, 11)]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = np.asarray(evaluation.eval["precision"])[..., -1]
    slices = dict(FD=precision[..., 0])
    slices |= {f"FD_{5 * step}": precision[step - 1, ..., 0] for step in (1, 5, 10)}
    slices |= {f"FD_{size}": precision[..., area] for area, size in enumerate("sml", 1)}
    return {
        name: 1 - float(values[values >= 0].mean()) if (values >= 0).any() else -1.0
        for name, values in slices.items()
    }


def _evaluation(
    task: str,
    annotations: Annotations,
    classes: Sequence[str],
    results: Sequence[Result],
    shapes: Shapes,
) -> Any:
    # Evaluators need integer ids. These keep the ids' order, which settles tied scores.
    ids = [image.id for image in annotations.images if image.id in shapes]
    ids.sort(key=lambda image_id: (isinstance(image_id, str), image_id))
    number_of = {image_id: number for number, image_id in enumerate(ids, 1)}

    def numbered(records: Sequence[Result]) -> list[Result]:
        return [
            dict(record, image_id=number_of[record["image_id"]], category_id=record["label"] + 1)
            for record in records
            if record["image_id"] in number_of
        ]

    objects = numbered(_objects(task, annotations, classes, shapes))
    images = [dict(id=number_of[i], height=shapes[i][0], width=shapes[i][1]) for i in ids]
    categories = [dict(id=number, name=name) for number, name in enumerate(classes, 1)]
    truth = hotcoco.COCO(dict(images=images, annotations=objects, categories=categories))
    evaluation: Any = hotcoco.COCOeval(
        truth, truth.load_res(numbered(results)), TASKS[task].iou_type
    )
    evaluation.params.max_dets = [
        *evaluation.params.max_dets[:-1],
        annotations.detection_limit(task),
    ]
    return evaluation


def _objects(
    task: str,
    annotations: Annotations,
    classes: Sequence[str],
    shapes: Shapes,
) -> list[Result]:
    objects = []
    for index, label in enumerate(annotations.labels_for(classes).tolist()):
        image_id = annotations.images[annotations.image_indices[index]].id
        if label < 0 or image_id not in shapes:
            continue
        record = dict(
            id=index + 1,
            image_id=image_id,
            label=label,
            bbox=annotations.xywh[index].tolist(),
            area=float(annotations.areas[index]),
            iscrowd=int(annotations.crowds[index]),
        )
        objects.append(record | TASKS[task].coco_truth(annotations, index, shapes[image_id]))
    return objects
