import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_points.datasets import read_annotations
from mmdet_points.evaluation.scoring import false_discovery


def rates(path, results):
    annotations = read_annotations(path)
    sizes = {image.id: image.size[::-1] for image in annotations.images}
    return list(false_discovery(annotations, annotations.classes, results, sizes).values())


@pytest.mark.parametrize(
    ("false_score", "expected"),
    [(0.1, [0.4, 0, 0, 1, -1, -1, 0.4]), (0.9, [0.7, 0.5, 0.5, 1, -1, -1, 0.4])],
)
def test_worked_numbers(tmp_path, false_score, expected):
    content = dict(
        images=[dict(id=1, file_name="a.jpg", width=300, height=300)],
        categories=[dict(id=1, name="a")],
        annotations=[dict(image_id=1, category_id=1, bbox=[0, 0, 100, 100])],
    )
    (tmp_path / "a.json").write_text(json.dumps(content))
    found = (([0, 0, 100, 32], 0.5), ([200, 200, 50, 50], false_score))
    results = [dict(image_id=1, label=0, bbox=box, score=score) for box, score in found]
    assert rates(tmp_path / "a.json", results) == pytest.approx(expected)


def test_equals_pycocotools_at_those_thresholds(shapes):
    path, rng = shapes / "annotations/instances_train.json", np.random.default_rng(0)
    truth = COCO(str(path))
    results = [
        dict(
            image_id=found["image_id"],
            category_id=found["category_id"],
            label=found["category_id"] - 1,
            bbox=(found["bbox"] + rng.normal(0, 14, 4) * [1, 1, 0, 0]).tolist(),
            score=rng.random(),
        )
        for found in truth.dataset["annotations"] * 2
    ]
    actual = rates(path, results)
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.iouThrs = np.linspace(0.05, 0.5, 10)
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, -1]
    assert actual[:4] == pytest.approx([1 - precision[i].mean() for i in (..., 0, 4, 9)])
