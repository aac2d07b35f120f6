import copy
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmdet_points.datasets import PointCocoDataset, read_annotations
from mmdet_points.datasets.landmark_boxes import LandmarkBoxes
from mmdet_points.datasets.landmarks import landmarks_of
from mmdet_points.geometry.boxes import bounds
from mmdet_points.geometry.landmarks import box_of_extremes, mirror_order
from mmdet_points.geometry.outlines import contour, extreme_points, signed_area
from tests.helpers import copy_with_edits, load_config, with_landmarks

TASKS = ["bbox", "segm", "keypoints"]


def read(root):
    return read_annotations(root / "annotations" / "instances_val.json", TASKS)


def test_landmarks_follow_their_boxes_through_the_training_pipeline(shapes):
    np.random.seed(0)
    pipeline = load_config("lsnet_multi_tiny.py").train_dataloader.dataset.pipeline
    dataset = PointCocoDataset(
        tasks=TASKS,
        ann_file=str(shapes / "annotations" / "instances_train.json"),
        data_prefix=dict(img=str(shapes / "images")),
        pipeline=pipeline,
    )
    joints = dataset.metainfo["skeleton"]["joints"]
    left, right = joints.index("left_knee"), joints.index("right_knee")
    flips = set()
    for index in range(len(dataset)):
        sample = copy.deepcopy(dataset[index]["data_samples"]).to("cpu")
        boxes, labels = sample.gt_instances.bboxes.tensor, sample.gt_instances.bboxes.landmarks
        flips.add(sample.flip)
        torch.testing.assert_close(box_of_extremes(labels["extremes"]), boxes)
        margins = (bounds(labels["contours"][..., :2]) - boxes) * torch.tensor([1, 1, -1, -1])
        assert (
            margins.min() > -1e-3 and margins.median() < 2
        )  # inside the box, and nearly filling it
        assert all(signed_area(ring[:, :2].numpy()) <= 1e-2 for ring in labels["contours"])
        knees = labels["keypoints"][labels["keypoints"][:, [left, right], 2].gt(0).all(1)]
        assert (knees[:, left, 0] > knees[:, right, 0]).all()  # figures face us, mirrored or not
    assert flips == {False, True}


def test_a_keypoint_that_is_cropped_away_becomes_unknown():
    boxes = with_landmarks(torch.tensor([[0.0, 0, 40, 40]]))
    inside = boxes.landmarks["keypoints"][0, :, 0] < 30.5
    boxes.clip_((50, 30))
    assert boxes.landmarks["keypoints"][0, :, 2].equal(2.0 * inside - 1) and not inside.all()
    assert boxes.landmarks["contours"][..., 2].all()
    assert LandmarkBoxes.cat([boxes, boxes]).landmarks["contours"].shape == (2, 36, 3)


@pytest.mark.parametrize("direction", ["horizontal", "vertical", "diagonal"])
def test_flipped_landmarks_are_those_of_the_flipped_object(direction):
    outline = np.array([(10.0, 4), (40, 10), (36, 30), (4, 22)])
    signs = dict(horizontal=(-1, 1), vertical=(1, -1), diagonal=(-1, -1))[direction]
    flipped = np.where(np.array(signs) < 0, (64, 48) - outline, outline)

    def described(ring, swapped=False):
        box = [*ring.min(0), *ring.max(0)]
        points = dict(extremes=extreme_points([ring]), contours=contour([ring], box, 36, True))
        points["keypoints"] = ring[[0, 2, 1, 3]] if swapped else ring
        labels = {
            n: F.pad(torch.tensor(p).float(), (0, 1), value=1)[None] for n, p in points.items()
        }
        skeleton = dict(joints="abcd", flip_pairs=["bc"])
        return LandmarkBoxes(
            [box], labels, {n: mirror_order(n, len(p), skeleton) for n, p in points.items()}
        )

    boxes = described(outline)
    boxes.flip_((48, 64), direction)
    expected = described(flipped, swapped=direction != "diagonal")  # two mirrors make a half turn
    torch.testing.assert_close(boxes.landmarks, expected.landmarks)


@pytest.mark.parametrize(
    "polygon", [[0] * 8, [0.1, 0.1, 0.4, 0.1, 0.4, 0.3]], ids=["empty", "normalised"]
)
def test_a_mask_that_is_not_the_boxes_gives_no_extreme_points(shapes, tmp_path, polygon):
    def spoil(content):
        content["annotations"][0].update(segmentation=[polygon], bbox=[0, 0, 100, 80])

    labels = landmarks_of(read(copy_with_edits(shapes, tmp_path, spoil)), ["bbox"], 36)
    assert labels["extremes"][0, :, :2].tolist() == [[50, 0], [0, 40], [50, 80], [100, 40]]


def test_without_a_mask_an_object_has_the_landmarks_of_its_box(shapes, tmp_path):
    def strip(content):
        content["annotations"][0].update(segmentation=[], bbox=[0, 0, 100, 80])

    labels = landmarks_of(read(copy_with_edits(shapes, tmp_path, strip)), TASKS, 36)
    assert labels["extremes"][0].tolist() == [[50, 0, 1], [0, 40, 1], [50, 80, 1], [100, 40, 1]]
    assert labels["contours"][0, 5].tolist() == [0, 0, 0] and labels["contours"][1:, :, 2].all()


def test_keypoints_of_a_second_file_join_whatever_their_ids_and_order(shapes, tmp_path):
    def only_figures(content):
        figures = [dict(a, id=0) for a in reversed(content["annotations"]) if "keypoints" in a]
        content.update(annotations=figures, categories=content["categories"][:1])

    poses = read(copy_with_edits(shapes, tmp_path, only_figures))
    joined = landmarks_of(read(shapes), ["keypoints"], 36, poses)["keypoints"]
    assert (
        joined.any()
        and (joined == landmarks_of(read(shapes), ["keypoints"], 36)["keypoints"]).all()
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (dict(segmentation=[[1, 2, 3, 4, 5, 6, 7]]), "polygon is not pairs"),
        (dict(segmentation=dict(size=[240, 320], counts=[3, 2])), "do not add up"),
        (dict(segmentation=dict(size=[240, 320], counts="32")), "do not add up"),
        (dict(segmentation=dict(size=[4, 5], counts=[20])), "5x4, but its image 320x240"),
        (dict(keypoints=[1, 2, 2]), "not 33 numbers"),
    ],
)
def test_a_broken_shape_is_named_and_its_box_stays(shapes, tmp_path, fields, cause):
    root = copy_with_edits(
        shapes, tmp_path, lambda content: content["annotations"][0].update(fields)
    )
    found = read(root)
    ((case,),) = found.problems.cases.values()
    assert re.match(f"annotation number 1: .*{cause}", case)
    assert len(found.xywh) == len(read(shapes).xywh)
    assert 0 not in (found.keypoints if "keypoints" in fields else found.masks)


def test_keypoints_as_other_tools_write_them(shapes, tmp_path):
    def rewrite(content):
        content["categories"][0]["skeleton"] = [[0.0, "1"]]
        content["annotations"][0]["keypoints"] = [None, float("nan"), 0] + [3, 4, 2] * 10

    found = read(copy_with_edits(shapes, tmp_path, rewrite))
    assert found.skeleton["bones"] == [("head", "neck")]
    assert found.keypoints[0][:2].tolist() == [[0, 0, 0], [3, 4, 2]]
