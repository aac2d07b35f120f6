import math

import numpy as np
import pytest
import torch
from mmcv.transforms import Compose
from mmdet.structures.bbox import HorizontalBoxes

from mmdet_points.datasets import PointCocoDataset
from mmdet_points.datasets.cutout import ObjectCutout
from mmdet_points.datasets.landmark_boxes import LandmarkBoxes
from mmdet_points.datasets.transforms import Zoom
from mmdet_points.datasets.warps import FitWidthWarp, RandomCropWarp, RandomQuarterTurns
from mmdet_points.geometry.boxes import bounds, box_centers, box_sizes, clamp_to
from mmdet_points.geometry.cameras import cuboid_corners, project, wrapped
from mmdet_points.geometry.views import View

BOX = [150.0, 100, 190, 130]


def record(height=240, width=320):
    image = np.zeros((height, width, 3), np.uint8)
    image[100:130, 150:190] = 255
    labels = dict(gt_bboxes_labels=np.array([0, 1]), gt_ignore_flags=np.zeros(2, bool))
    boxes = HorizontalBoxes([BOX, [-900, 0, -890, 9]])
    return dict(img=image, ori_shape=(height, width), gt_bboxes=boxes, **labels)


def test_boxes_stay_on_their_pixels_and_the_view_leads_back():
    np.random.seed(0)
    warp, flips = RandomCropWarp((256, 224), (256, 256), margin=112), set()
    for _ in range(30):
        results = warp(record())
        assert results["gt_bboxes_labels"].tolist() == [0] and results["img"].dtype == np.uint8
        box, ink = results["gt_bboxes"].tensor[0], torch.from_numpy(results["img"][..., 0]) / 255
        along = ink.sum(0), ink.sum(1)
        center = [((torch.arange(len(a)) + 0.5) * a).sum() / a.sum() for a in along]
        assert center == pytest.approx(box_centers(box).tolist(), abs=0.15)
        assert ink.sum().item() == pytest.approx(box_sizes(box).prod().item(), rel=0.03)
        assert View.of(results).boxes_to_image(box).tolist() == pytest.approx(BOX, abs=1e-3)
        flips.add(results["flip"])
    assert flips == {False, True}


def test_the_published_crop():
    np.random.seed(0)
    warp, sides, centers = RandomCropWarp((512, 512), (512, 512)), set(), []
    for _ in range(300):
        view = View.of(warp(dict(img=np.zeros((200, 640, 1), np.uint8), ori_shape=(200, 640))))
        sides.add(round(512 / view.scale[0]))
        centers.append(view.to_image(torch.tensor([256.0, 256])).round())
    assert sides == {64 * tenths for tenths in range(6, 14)}
    assert bounds(torch.stack(centers)).tolist() == pytest.approx([128, 64, 511, 135], abs=4)


def test_kittis_window():
    results = FitWidthWarp((1280, 384))(record(375, 1242))
    corners = View.of(results).to_image(torch.tensor([[0.0, 192], [1280, 192]]))
    assert corners.flatten().tolist() == pytest.approx([0, 187.5, 1242, 187.5], abs=1e-3)


@pytest.mark.parametrize(
    ("shape", "zoomed"),
    [((427, 640), (427, 640)), ((3000, 4000), (480, 640)), ((9, 100), (36, 400))],
)
def test_only_unusual_sizes_are_zoomed(shape, zoomed):
    assert Zoom((400, 640))(dict(img=np.zeros((*shape, 3), np.uint8)))["img"].shape[:2] == zoomed


@pytest.mark.parametrize(
    "step",
    [
        dict(type="FitWidthWarp", size=(320, 96), jitter_prob=0.5),
        dict(type="RandomCropWarp", size=(256, 128), long_side=(500, 500)),
        dict(type="Resize", scale=(500, 300)),
        dict(type="RandomCrop", crop_size=(400, 150), allow_negative_crop=True),
        dict(type="RandomFlip", prob=1.0),
    ],
    ids=lambda step: step["type"],
)
def test_the_camera_follows_every_transform(scenes, step):
    np.random.seed(0)
    load = [dict(type="LoadImageFromFile"), dict(type="LoadCuboids")]
    dataset = PointCocoDataset(
        ann_file=str(scenes / "ImageSets/train.txt"),
        data_prefix=dict(img=str(scenes / "training/image_2")),
    )
    is_to_scale = set()
    for index in range(len(dataset)):
        results = Compose([*load, step])(dataset.get_data_info(index))
        boxes, labels = results["gt_bboxes"].tensor, results["gt_bboxes"].attributes
        cuboids, view = labels["cuboids"], results["img_shape"][::-1]
        drawn = bounds(project(cuboid_corners(cuboids), labels["cameras"][:, None]))
        assert ((clamp_to(drawn, *view) - boxes) * torch.tensor([1, 1, -1, -1]) < 0.05).all()
        assert (clamp_to(drawn, *view) - boxes).abs().median() < 0.05
        ray = torch.atan2(cuboids[:, 3], cuboids[:, 5])
        assert wrapped(cuboids[:, 6] - ray - labels["alphas"]).abs().max() < math.radians(1)
        is_to_scale.update(labels["is_to_scale"].tolist())
    assert is_to_scale == {True, "jitter_prob" not in step}


def test_cutout_blackens_a_thin_strip_for_an_object_half_the_time_on_it():
    np.random.seed(0)
    image, on_object, thicknesses = np.ones((400, 400, 1), np.uint8), [], []
    labels = dict(
        gt_bboxes=HorizontalBoxes([[150, 150, 250, 250]]), gt_ignore_flags=np.zeros(1, bool)
    )
    for _ in range(300):
        rows, columns, _ = (ObjectCutout()(dict(labels, img=image))["img"] == 0).nonzero()
        on_object.append(max(abs(rows.mean() - 200), abs(columns.mean() - 200)) <= 50)
        thicknesses.append(min(len(set(rows)), len(set(columns))))
    assert np.mean(on_object) == pytest.approx(0.5 + 0.5 / 16, abs=0.08) and image.all()
    assert np.median(thicknesses) == pytest.approx(10, abs=1)


def test_quarter_turns_keep_boxes_and_keypoints_on_their_pixels():
    np.random.seed(0)
    places = set()
    for _ in range(20):
        joint = torch.tensor([[[153.5, 101.5, 1]]])
        results = dict(record(), gt_bboxes=LandmarkBoxes([BOX], dict(keypoints=joint), {}))
        results["img"][101, 153] = 7
        turned = RandomQuarterTurns()(results)
        x, y = turned["gt_bboxes"].landmarks["keypoints"][0, 0, :2].int().tolist()
        x1, y1, x2, y2 = turned["gt_bboxes"].tensor[0].int().tolist()
        assert turned["img"][y, x, 0] == 7 and turned["img"][y1:y2, x1:x2].all()
        assert (x2 - x1) * (y2 - y1) == 1200
        places.add((x, y))
    assert len(places) == 4
