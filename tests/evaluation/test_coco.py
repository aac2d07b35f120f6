import json

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_points.errors import UserError
from mmdet_points.evaluation import PointCocoMetric
from tests.helpers import copy_with_edits, real_data


def score(path, results):
    """Our metrics for results in COCO's format."""
    content = json.loads(path.read_text())
    category_ids = [category["id"] for category in content["categories"]]
    metric = PointCocoMetric(str(path))
    metric.dataset_meta = dict(classes=[category["name"] for category in content["categories"]])
    for image in content["images"]:
        found = [result for result in results if result["image_id"] == image["id"]]
        boxes = torch.tensor([result["bbox"] for result in found], dtype=torch.float64).view(-1, 4)
        instances = dict(
            bboxes=torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1),
            scores=torch.tensor([result.get("score", 1.0) for result in found]),
            labels=torch.tensor([category_ids.index(result["category_id"]) for result in found]),
        )
        metric.process(
            None, [dict(img_id=image["id"], ori_shape=(480, 640), pred_instances=instances)]
        )
    return metric.evaluate(len(content["images"]))


def assert_equals_pycocotools(path, results):
    actual = score(path, results)
    truth = COCO(path)
    truth.dataset.setdefault("info", {})
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    assert list(actual.values()) == pytest.approx([*evaluation.stats.tolist(), 100], abs=1e-9)
    return actual


def test_equals_pycocotools_on_cocos_own_example():
    root = real_data("coco-eval")
    results = (root / "results" / "instances_val2014_fakebbox100_results.json").read_text()
    path = root / "annotations" / "instances_val2014_100.json"
    scores = assert_equals_pycocotools(path, json.loads(results))
    assert round(scores["coco/bbox_mAP"], 3) == 0.505


def test_equals_pycocotools_with_tied_scores(shapes):
    path = shapes / "annotations" / "instances_train.json"
    results = [
        dict(record, bbox=(torch.tensor(record["bbox"]) + 4 * torch.randn(4)).tolist(), score=s / 4)
        for record in json.loads(path.read_text())["annotations"]
        for s in torch.randint(1, 4, (3,)).tolist()
    ]
    assert 0.1 < assert_equals_pycocotools(path, results)["coco/bbox_mAP"] < 0.9


def test_a_files_own_boxes_score_one_whatever_its_ids(shapes, tmp_path):
    def rename(content):
        for image in content["images"]:
            image["id"] = f"frame-{image['id']}"
        for record in content["annotations"]:
            record.update(id=0, image_id=f"frame-{record['image_id']}")

    path = copy_with_edits(shapes, tmp_path, rename) / "annotations" / "instances_val.json"
    own = json.loads(path.read_text())["annotations"]
    assert score(path, own)["coco/bbox_mAP"] == pytest.approx(1)


def test_no_detections_score_zero(shapes):
    assert score(shapes / "annotations" / "instances_val.json", [])["coco/bbox_mAP"] == 0


def test_refuses_what_the_model_cannot_give(shapes):
    with pytest.raises(UserError, match="only bbox"):
        PointCocoMetric(str(shapes / "annotations" / "instances_val.json"), metric=["bbox", "segm"])


def test_a_dense_image_is_not_cut_off_and_the_limit_is_stated(shapes, tmp_path):
    def crowd(content):
        first = content["annotations"][0]
        content["annotations"] = [
            dict(first, bbox=[i % 20 * 9, i // 20 * 9, 8, 8]) for i in range(250)
        ]

    path = copy_with_edits(shapes, tmp_path, crowd) / "annotations" / "instances_val.json"
    scores = score(path, json.loads(path.read_text())["annotations"])
    assert scores["coco/bbox_max_detections"] == 400
    assert [scores["coco/bbox_mAP"], scores["coco/bbox_AR@400"]] == pytest.approx([1, 1])
