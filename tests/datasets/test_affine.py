"""Labels against pixels: an object is painted into the image, and measured after the transforms."""

import cv2
import numpy as np
import pytest
import shapely
import torch
import torch.nn.functional as F
from mmcv.transforms import Compose
from mmdet.datasets import MultiImageMixDataset
from mmdet.structures.bbox import HorizontalBoxes

from mmdet_points.datasets import PointCocoDataset
from mmdet_points.datasets.camera_boxes import CameraBoxes
from mmdet_points.datasets.landmark_boxes import LandmarkBoxes
from mmdet_points.datasets.warps import warp
from mmdet_points.errors import UserError
from mmdet_points.geometry.boxes import bounds, box_sizes
from mmdet_points.geometry.landmarks import box_of_extremes, side_midpoints
from mmdet_points.geometry.outlines import contour, extreme_points, signed_area
from mmdet_points.geometry.views import View
from mmdet_points.tasks import task_of_landmarks
from tests.helpers import with_landmarks

SHAPE = (200, 260)
ANY_WAY = dict(type="RandomCropWarp", size=(288, 256), long_side=(260, 260), ratios=(1, 1.2))
ANY_WAY |= dict(margin=90, max_angle=180, vertical_flip_prob=0.5)
FLIP = dict(type="RandomFlip", prob=0.9, direction=["horizontal", "vertical", "diagonal"])
ROTATE = dict(type="Rotate", max_mag=180.0, img_border_value=0)
TURNS = dict(type="RandomQuarterTurns")
RESIZE = dict(type="Resize", scale=(300, 180))
AFFINE = dict(type="RandomAffine", max_rotate_degree=180, max_shear_degree=15, border_val=(0, 0, 0))
AFFINE |= dict(scaling_ratio_range=(1, 1.2), border=(120, 120), max_translate_ratio=0.4)
PIPELINES = dict(
    warp=[ANY_WAY],
    turns=[TURNS, FLIP],
    chain=[RESIZE, FLIP, TURNS, dict(type="Pad", size_divisor=64), ANY_WAY, FLIP, RESIZE],
    rotate=[FLIP, ROTATE, ROTATE],
)


def painted(seed):
    """A blob in blue, with a red dot on its left joint and a green one on its right."""
    np.random.seed(seed)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    radii = 1 + 0.2 * np.sin(3 * angles + seed)
    ring = (radii[:, None] * np.c_[np.cos(angles), np.sin(angles)] * (55, 30) + (130, 100)).round()
    xs, ys = np.meshgrid(np.arange(SHAPE[1]) + 0.5, np.arange(SHAPE[0]) + 0.5)
    image = np.zeros((*SHAPE, 3), np.uint8)
    image[shapely.contains_xy(shapely.Polygon(ring), xs, ys), 0] = 255
    image[92:98, 107:113, 2] = image[102:108, 147:153, 1] = 255
    box = [*ring.min(0), *ring.max(0)]
    points = dict(extremes=extreme_points([ring]), contours=contour([ring], box, 72, True))
    points["keypoints"] = np.array([(110, 95), (150, 105)])
    labels = {n: F.pad(torch.tensor(p).float(), (0, 1), value=1)[None] for n, p in points.items()}
    return dict(
        img=image,
        img_shape=SHAPE,
        ori_shape=SHAPE,
        gt_bboxes=LandmarkBoxes([box], labels, dict(keypoints=[1, 0]), outlines=[[ring]]),
        gt_bboxes_labels=np.zeros(1, int),
        gt_ignore_flags=np.zeros(1, bool),
    )


def blob_of(results):
    return (results["img"][..., 0] > 127).astype(np.uint8)


def box_of(mask):
    x, y, width, height = cv2.boundingRect(mask)
    return [x, y, x + width, y + height]


def middle_of(channel):
    rows, columns = np.indices(channel.shape) + 0.5
    return [np.average(columns, weights=channel), np.average(rows, weights=channel)]


def distances_to_edge(mask, points):
    edge = np.concatenate(cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0])[:, 0]
    return torch.cdist(points, torch.tensor(edge + 0.5).float()).amin(1)


@pytest.mark.parametrize("name", PIPELINES)
def test_every_label_stays_on_its_pixels_and_the_view_leads_back(name):
    # MMDetection's Rotate turns labels about a point half a pixel from where it turns the image.
    slack, mirrors = 2.0 * (name == "rotate"), set()
    for seed in range(20):
        results = Compose(PIPELINES[name])(painted(seed))
        blob, boxes, view = blob_of(results), results["gt_bboxes"], View.of(results)
        extremes, ring, joints = (labels[0, :, :2] for labels in boxes.landmarks.values())
        assert boxes.tensor[0].tolist() == pytest.approx(box_of(blob), abs=1.5 + slack)
        torch.testing.assert_close(box_of_extremes(extremes), boxes.tensor[0])
        assert distances_to_edge(blob, extremes).max() < 3 + slack
        assert distances_to_edge(blob, ring).max() < 1.6 + slack
        assert -signed_area(ring.numpy()) == pytest.approx(blob.sum(), rel=0.02)
        x1, y1, x2, _ = bounds(ring).tolist()
        distances = (ring - torch.tensor([(x1 + x2) / 2, y1])).norm(dim=1)
        assert distances[0] < distances.min() + 2  # an uneven resize may favour a neighbour

        dots = torch.tensor([middle_of(results["img"][..., channel]) for channel in (2, 1)]).float()
        is_mirrored = np.linalg.det(view.matrix) < 0
        assert (joints - (dots.flip(0) if is_mirrored else dots)).abs().max() < 0.2 + slack
        assert len(view.mirrored_axes) % 2 == is_mirrored
        assert (
            view.to_image(dots) - torch.tensor([(110, 95), (150, 105)])
        ).abs().max() < 0.2 + slack
        mirrors.add(is_mirrored)
    assert mirrors == {False, True}


@pytest.mark.parametrize(
    "steps",
    [
        [dict(ANY_WAY, size=(96, 64))],
        [dict(type="RandomCrop", crop_size=(150, 120)), dict(ANY_WAY, margin=50)],
        [AFFINE],
    ],
    ids=["turned, then cut", "cut, then turned", "RandomAffine"],
)
def test_a_turned_box_is_tight_around_what_is_visible(steps):
    seen = 0
    for seed in range(40):
        results = Compose(steps)(painted(seed))
        blob, boxes = blob_of(results), results["gt_bboxes"]
        assert len(boxes) or blob.sum() < 10
        if blob.sum() > 500:
            seen += 1
            # Where an edge cuts at a flat angle, the sliver is too thin to show.
            assert boxes.tensor[0].tolist() == pytest.approx(box_of(blob), abs=4)
            torch.testing.assert_close(box_of_extremes(boxes.landmarks["extremes"]), boxes.tensor)
            ring = boxes.landmarks["contours"][0, :, :2].numpy()
            assert -signed_area(ring) == pytest.approx(blob.sum(), rel=0.1)
    assert seen >= 4


def test_an_object_that_is_turned_out_of_sight_goes_although_its_box_would_show():
    results = painted(0)
    turned = warp(results, (20, 20), 1, (130 + 62, 100 + 45), angle=10)
    assert not blob_of(turned).any() and not len(turned["gt_bboxes"])


def test_without_an_outline_a_box_turns_as_in_mmdetection_and_grows_only_once():
    box = torch.tensor([[20.0, 30, 80, 50]])
    ours, theirs = with_landmarks(box), HorizontalBoxes(box)
    for boxes in (ours, theirs):
        boxes.rotate_((10, 20), 30)
    torch.testing.assert_close(ours.tensor, theirs.tensor)
    torch.testing.assert_close(ours.landmarks["extremes"][..., :2], side_midpoints(ours.tensor))
    ours.rotate_((10, 20), -30)
    torch.testing.assert_close(ours.tensor, box, atol=1e-4, rtol=0)


def test_a_polygon_that_crosses_itself_is_cut():
    bow = np.array([(0.0, 0), (40, 20), (40, 0), (0, 20)])
    boxes = LandmarkBoxes([[0, 0, 40, 20]], {}, {}, outlines=[[bow]])
    boxes.clip_((20, 10))
    boxes.project_(np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]]))
    assert boxes.tensor.tolist() == [[0, 0, 25, 20]]


def test_the_view_of_a_turn_takes_boxes_back_in_an_exported_graph_too():
    for seed in range(8):
        before = painted(seed)["gt_bboxes"].tensor
        results = Compose([RESIZE, FLIP, TURNS, dict(type="PackPointInputs")])(painted(seed))
        sample = results["data_samples"]
        view = View.of(dict(sample.metainfo, pad_origin=(8, 4)))
        boxes = sample.gt_instances.bboxes.tensor + torch.tensor([8, 4, 8, 4])
        traced = torch.jit.trace(lambda b, view=view: view.boxes_to_image(b), torch.zeros(1, 4))
        torch.testing.assert_close(traced(boxes), before, atol=1e-3, rtol=0)
        assert (box_sizes(view.boxes_to_image(boxes.roll(2, 1))) < 0).all()


@pytest.mark.parametrize("seed", range(12))
def test_predictions_come_back_in_their_order_from_flips_and_quarter_turns(seed):
    expected = painted(seed)["gt_bboxes"]
    results = Compose([TURNS, FLIP])(painted(seed))
    view = View.of(results)
    for name, labels in results["gt_bboxes"].landmarks.items():
        task, order = task_of_landmarks(name), expected.mirror_orders.get(name)
        back = task.reordered(view.to_image(labels[None, ..., :2]), view.linear_inverse, order)
        torch.testing.assert_close(back[0], expected.landmarks[name][..., :2], atol=1e-3, rtol=0)


@pytest.mark.parametrize("pack", ["PackPointInputs", "PackDetInputs"])
def test_the_view_follows_mmdetections_test_pipelines(pack):
    pad = dict(type="RandomCenterCropPad", ratios=None, border=None, test_mode=True)
    pad |= dict(mean=[0] * 3, std=[1] * 3, to_rgb=False, test_pad_mode=["logical_or", 127])
    keys = ("ori_shape", "scale_factor", "flip", "flip_direction", "border")
    steps = [RESIZE, dict(FLIP, prob=1.0), pad, dict(type=pack, meta_keys=keys)]
    packed = Compose(steps)(dict(img=painted(0)["img"].astype(np.float32), ori_shape=SHAPE))
    dot = torch.tensor(middle_of(packed["inputs"][2].numpy()))
    back = View.of(packed["data_samples"].metainfo).to_image(dot)
    assert back.tolist() == pytest.approx([110, 95], abs=0.2)


@pytest.mark.parametrize("tasks", [["bbox", "segm", "keypoints"], []], ids=["all tasks", "boxes"])
def test_a_turned_mosaic_of_a_data_set_has_tight_boxes(shapes, tasks):
    def boxes_of(**options):
        np.random.seed(0)
        dataset = PointCocoDataset(
            ann_file=str(shapes / "annotations" / "instances_train.json"),
            data_prefix=dict(img=str(shapes / "images")),
            pipeline=[dict(type="LoadImageFromFile"), dict(type="LoadLandmarks")],
            **options,
        )
        steps = [
            dict(type="Mosaic", img_scale=(320, 240)),
            FLIP,
            dict(ROTATE, min_mag=45.0, max_mag=45.0),
        ]
        return MultiImageMixDataset(dataset, steps)[0]["gt_bboxes"]

    boxes, loose = boxes_of(tasks=tasks, with_outlines=not tasks), boxes_of()
    assert (boxes.areas <= loose.areas + 30).all() and boxes.areas.sum() < 0.8 * loose.areas.sum()
    if tasks:
        torch.testing.assert_close(box_of_extremes(boxes.landmarks["extremes"]), boxes.tensor)


@pytest.mark.parametrize(
    "step", [ROTATE, dict(FLIP, prob=1.0, direction="vertical"), dict(ANY_WAY, flip_prob=0), TURNS]
)
def test_3d_boxes_refuse_to_tilt(step):
    results = painted(1)
    box = results["gt_bboxes"].tensor
    results["gt_bboxes"] = CameraBoxes(box, {}, {}, with_landmarks(box).attributes)
    with pytest.raises(UserError, match="3D boxes stand upright"):
        Compose([step])(results)


def test_what_landmarks_cannot_follow_is_refused():
    boxes = with_landmarks(torch.tensor([[5.0, 5, 40, 40]]))
    with pytest.raises(UserError, match="perspective"):
        boxes.project_(np.array([[1, 0, 0], [0, 1, 0], [0.01, 0, 1]]))
    boxes.flip_((64, 64), "diagonal")  # a half turn swaps no sides
    with pytest.raises(UserError, match="flip_pairs"):
        boxes.flip_((64, 64), "vertical")
