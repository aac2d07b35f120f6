import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData

from mmdet_points.datasets import forget_annotations, read_annotations
from mmdet_points.errors import UserError
from mmdet_points.models.ground_truth import GroundTruth
from mmdet_points.tasks import TASKS, records_of
from mmdet_points.visualization import draw_truth


def test_each_task_finds_its_labels(shapes, scenes):
    coco = read_annotations(shapes / "annotations" / "instances_val.json", TASKS)
    assert coco.labelled == {"bbox", "segm", "keypoints"}
    assert read_annotations(coco.path).labelled == {"bbox"}
    assert read_annotations(scenes / "ImageSets" / "train.txt").labelled == {"bbox", "cuboids"}
    with pytest.raises(UserError, match=r"no task 'mask'\. Choose from bbox, segm"):
        read_annotations(coco.path, ["mask"])


def test_annotations_are_kept_until_forgotten(shapes):
    path = shapes / "annotations" / "instances_val.json"
    first = read_annotations(path)
    assert read_annotations(path) is first
    forget_annotations()
    assert read_annotations(path) is not first


def test_records_give_joints_only_to_a_jointed_class():
    points = torch.ones(2, 1, 2)
    found = InstanceData(
        bboxes=torch.tensor([[1.0, 2, 3, 4]] * 2),
        scores=torch.tensor([0.5, 0.25]),
        labels=torch.tensor([1, 0]),
        **dict.fromkeys(("contours", "keypoints", "origins"), points),
    )
    shapes = dict(bbox=[1, 2, 3, 4], contour=[[1, 1]])
    assert records_of(found, ["ball", "dog"], dict(classes=["dog"])) == [
        {"class": "dog", "label": 1, "score": 0.5, **shapes, "keypoints": [[1, 1]]},
        {"class": "ball", "label": 0, "score": 0.25, **shapes},
    ]


def test_only_known_joints_are_drawn_of_the_labels():
    joints = torch.tensor([[[[100.0, 100, 1], [200, 100, 0], [300, 100, -1]]]])
    boxes, labels = torch.tensor([[[20.0, 40, 400, 200]]]), torch.zeros(1, 1, dtype=torch.long)
    truth = GroundTruth(boxes, labels, torch.tensor([[640, 480]]), dict(keypoints=joints))
    meta = dict(classes=["dog"], skeleton=dict(classes=["dog"], joints="abc", bones=["ab"]))
    picture = draw_truth(np.zeros((480, 640, 3), np.uint8), truth, 1, meta)
    assert picture[100, 100].all() and not picture[90:110, 110:390].any()
