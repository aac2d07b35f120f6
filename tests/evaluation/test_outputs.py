"""What metrics leave behind: result files and tables."""

import json
import shutil

import pytest
import torch

from mmdet_points.datasets import read_annotations
from mmdet_points.errors import UserError
from mmdet_points.evaluation import FalseDiscoveryMetric, PointCocoMetric, PointKittiMetric


def evaluated(metric, path):
    """On the file's own boxes."""
    found = read_annotations(path)
    metric.dataset_meta = dict(classes=found.classes)
    for image, rows in zip(found.images, found.objects_by_image(), strict=True):
        objects = dict(bboxes=found.boxes()[rows], labels=found.class_indices[rows])
        objects = {name: torch.tensor(values) for name, values in objects.items()}
        objects["scores"] = torch.ones(len(rows))
        metric.process(None, [dict(img_id=image.id, ori_shape=(240, 320), pred_instances=objects)])
    metric.evaluate(len(found.images))
    return metric


def test_coco_results_replace_only_our_own(shapes, tmp_path):
    labels = shutil.copy(shapes / "annotations" / "instances_val.json", tmp_path)
    out = tmp_path / "results.json"
    for _ in range(2):
        evaluated(PointCocoMetric(labels, json_file=str(out)), labels)
    assert len(json.loads(out.read_text())) == len(read_annotations(labels).xywh)
    with pytest.raises(UserError, match="overwrite the input"):
        PointCocoMetric(labels, json_file=labels)
    (tmp_path / "results.segm.json").write_text("mine")
    with pytest.raises(UserError, match=r"results\.segm\.json, which mmdet_points did not write"):
        PointCocoMetric(labels, ["bbox", "segm"], json_file=str(out))


def test_kitti_results_go_only_among_our_own(scenes, tmp_path):
    split = str(scenes / "ImageSets" / "val.txt")
    for _ in range(2):
        evaluated(PointKittiMetric(split, out_dir=str(tmp_path)), split)
    assert {file.stem for file in tmp_path.glob("*.txt")} == {
        image.id for image in read_annotations(split).images
    }
    (tmp_path / "another_frame.txt").write_text("mine")
    with pytest.raises(UserError, match="did not write"):
        PointKittiMetric(split, out_dir=str(tmp_path))
    # Generated labels are our own output too.
    with pytest.raises(UserError, match="overwrite the input"):
        PointKittiMetric(split, out_dir=str(scenes / "training" / "label_2"))


@pytest.mark.parametrize("classwise", [False, True])
@pytest.mark.parametrize(
    ("kind", "word"),
    [(PointCocoMetric, "AP75"), (FalseDiscoveryMetric, "FD_50"), (PointKittiMetric, "2D AP")],
)
def test_the_last_tables_are_kept_and_logged_on_request(scenes, monkeypatch, kind, word, classwise):
    logged = []
    monkeypatch.setattr(
        "mmdet_points.evaluation.tabled.print_log", lambda text, _: logged.append(text.strip())
    )
    split = str(scenes / "ImageSets" / "val.txt")
    metric = evaluated(evaluated(kind(split, classwise=classwise), split), split)
    (table,) = metric.tables
    assert word in table and logged == [table] * 2 * classwise
