import json

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_points.datasets import read_annotations
from mmdet_points.datasets.landmarks import landmarks_of
from mmdet_points.errors import UserError
from mmdet_points.evaluation import PointCocoMetric
from mmdet_points.evaluation.scoring import score
from tests.helpers import copy_with_edits, real_data

TASKS = ["bbox", "segm", "keypoints"]


def pycocotools_scores(path, results_path, task, sigmas=None):
    truth = COCO(path)
    truth.dataset.setdefault("info", {})
    results = [r for r in json.loads(results_path.read_text()) if r["image_id"] in truth.imgs]
    evaluation = COCOeval(truth, truth.loadRes(results), task)
    if sigmas:
        evaluation.params.kpt_oks_sigmas = torch.tensor(sigmas, dtype=torch.float64).numpy()
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    return [*evaluation.stats.tolist(), evaluation.params.maxDets[-1]]


def noisy_scores(path, keypoint_file=None, **options):
    """Our metrics for two jittered copies of every object."""
    annotations = read_annotations(path, TASKS)
    poses = read_annotations(keypoint_file or path, TASKS)
    labels = landmarks_of(annotations, TASKS, 36, poses)
    labels["bboxes"] = annotations.boxes().reshape(-1, 2, 2)
    sigmas = torch.linspace(0.03, 0.1, len(poses.joints())).tolist()
    metric = PointCocoMetric(str(path), TASKS, keypoint_file=keypoint_file, **options)
    metric.dataset_meta = dict(
        classes=annotations.classes, skeleton=dict(poses.skeleton, sigmas=sigmas)
    )
    for image, objects in zip(annotations.images, annotations.objects_by_image(), strict=True):
        rows = list(objects) * 2
        found = {name: torch.tensor(values[rows, :, :2]) for name, values in labels.items()}
        found = {name: points + 3 * torch.randn(len(rows), 1, 2) for name, points in found.items()}
        found.update(bboxes=found["bboxes"].flatten(1), scores=torch.rand(len(rows)))
        found.update(labels=torch.tensor(annotations.class_indices[rows]))
        metric.process(
            None, [dict(img_id=image.id, ori_shape=image.size[::-1], pred_instances=found)]
        )
    return metric.evaluate(len(annotations.images)), sigmas


def test_three_tasks_equal_pycocotools_on_the_written_results(tmp_path):
    folder = real_data("coco-mini") / "annotations"
    instances, poses = folder / "instances_val.json", folder / "person_keypoints_val.json"
    metrics, sigmas = noisy_scores(instances, str(poses), json_file=str(tmp_path / "r.json"))
    for task, path in zip(TASKS, (instances, instances, poses), strict=True):
        expected = pycocotools_scores(path, tmp_path / f"r.{task}.json", task, sigmas)
        actual = [value for key, value in metrics.items() if key.startswith(f"coco/{task}_")]
        assert 0.1 < expected[0] < 0.95 and actual == pytest.approx(expected, abs=1e-9), task


@pytest.mark.parametrize(("task", "known"), [("bbox", 0.505), ("segm", 0.320)])
def test_reproduces_cocos_own_output(task, known):
    root = real_data("coco-eval")
    annotations = read_annotations(root / "annotations" / "instances_val2014_100.json", TASKS)
    results = json.loads(
        (root / "results" / f"instances_val2014_fake{task}100_results.json").read_text()
    )
    results = [dict(r, label=annotations.category_ids.index(r["category_id"])) for r in results]
    sizes = {image.id: image.size[::-1] for image in annotations.images}
    scores = score(task, annotations, annotations.classes, results, sizes)
    printed = (root / "results" / "val2014_fake_eval_res.txt").read_text().split(f"type={task}")[1]
    expected = [line.split()[-1] for line in printed.splitlines() if "Average" in line][:12]
    assert [f"{value:.3f}" for value in scores.summary.values()][:-1] == expected
    by_class = [values[0] for values in scores.by_class.values()]
    assert round(sum(by_class) / len(by_class), 3) == known


def test_only_labelled_tasks_and_objects_are_scored(shapes, tmp_path):
    def strip_masks(classes):
        def strip(content):
            for record in content["annotations"]:
                if record["category_id"] in classes:
                    del record["segmentation"]

        root = copy_with_edits(shapes, tmp_path / str(len(classes)), strip)
        return root / "annotations" / "instances_train.json"

    assert noisy_scores(strip_masks({2, 3}))[0]["coco/segm_mAP_50"] > 0.4
    without = strip_masks({1, 2, 3, 4})
    assert {key.split("_")[0] for key in noisy_scores(without)[0]} == {
        "coco/bbox",
        "coco/keypoints",
    }
    with pytest.raises(UserError, match="no labels for segm"):
        PointCocoMetric(str(without), TASKS, metric=["bbox", "segm"])
