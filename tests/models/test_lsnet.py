"""The definition of LSNet, in worked numbers and against naive versions."""

import math

import pytest
import torch
import torch.nn.functional as F
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData

from mmdet_points.geometry.outlines import box_polygon, contour
from mmdet_points.models.coders import LSNetCoder
from mmdet_points.models.coders.pyramid import best_cells_by_level
from mmdet_points.models.detectors.voting import vote
from mmdet_points.models.grid import Grid
from mmdet_points.models.ground_truth import GroundTruth
from mmdet_points.models.layers import PyramidDCN
from mmdet_points.models.losses import CrossIoULoss
from tests.helpers import (
    assert_close,
    build_model,
    load_config,
    losses_of,
    make_batch,
    random_boxes,
)

TRUTH = [(1, -4), (-3, 1), (0, 6), (5, 2), (1, 1)]
PREDICTION = [(1, -2), (-3, 1), (0, 4), (7, 2), (-1, 1)]


def loss(task, prediction, truth, labelled=None, plain=False):
    coder = LSNetCoder(task, len(truth) - 1)
    vectors, targets = (
        coder.encode(torch.as_tensor(v).double()[None]) for v in (prediction, truth)
    )
    known = torch.ones(1, len(truth), dtype=torch.bool)
    known[:, labelled:-1] = labelled is None
    boxes = coder.boxes(vectors), coder.boxes(targets)
    return CrossIoULoss(plain)(task, vectors, targets, known, *boxes).item()


def test_encoding():
    coder = LSNetCoder("bbox", 4)
    assert coder.encode(torch.tensor([1.0, -4])).tolist() == pytest.approx([4, 0.8, 0.2, 1])
    assert coder.encode(torch.zeros(2)).tolist() == [0, 0, 0, 0]
    assert coder.decode(torch.ones(4)).tolist() == [-1, -1]
    assert coder.boxes(coder.encode(torch.tensor(PREDICTION).float())).tolist() == [-3, -2, 7, 4]
    offsets = torch.randn(100, 5, 2)
    assert coder.decode(coder.encode(offsets)).equal(offsets)


def test_box_loss():
    assert loss("bbox", PREDICTION, TRUTH) == pytest.approx(0.288053, abs=1e-6)
    assert loss("bbox", TRUTH, TRUTH) == pytest.approx(0, abs=1e-6)


def test_the_papers_plain_loss():
    ratios = [3.6 / 6, 1, 4.8 / 7.2, 8.4 / 10.8, 1.6 / 3.2]
    assert loss("bbox", PREDICTION, TRUTH, plain=True) == pytest.approx(
        1 - sum(ratios) / 5, abs=1e-6
    )


@pytest.mark.parametrize(("labelled", "expected"), [(17, 0.236111), (5, 0.736111), (0, 0.944444)])
def test_pose_loss(labelled, expected):
    prediction, truth = [(3, -2)] * 17 + [(1, 1)], [(3, -4)] * 17 + [(1, 1)]
    assert loss("keypoints", prediction, truth, labelled) == pytest.approx(expected, abs=1e-6)


def test_mask_loss():
    box = (0, 0, 100, 80)
    truth = torch.tensor([*contour([box_polygon(box)], box, 36, False).tolist(), [50, 40]])
    prediction = truth.clone()
    prediction[1] = torch.tensor([40, 20])
    anchor = torch.tensor([48, 40])
    assert loss("segm", prediction - anchor, truth - anchor) == pytest.approx(1 / 99, abs=1e-6)


def test_outputs_of_zero_give_ln_2_and_then_ln_3():
    coder = LSNetCoder("bbox", 4)
    first, points = coder.first_vectors(torch.cat([torch.zeros(1, 20), torch.arange(8.0)[None]], 1))
    assert first.flatten().tolist() == pytest.approx([math.log(2)] * 20)
    assert points[0, 5:].tolist() == [[1, 0], [3, 2], [5, 4], [7, 6]]
    refined = coder.refined_vectors(first, torch.zeros(1, 20))
    assert refined.flatten().tolist() == pytest.approx([math.log(3)] * 20)


def test_the_sampled_landmarks():
    assert LSNetCoder("segm", 36).sampled == [*range(0, 36, 5), 36]
    assert LSNetCoder("keypoints", 17).sampled == [*range(1, 16, 2), 17]
    for task, count in [("segm", n) for n in (9, 18, 72)] + [("keypoints", n) for n in (1, 4, 133)]:
        *sampled, center = LSNetCoder(task, count).sampled
        assert len(sampled) == 8 and max(sampled) < center == count


@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("bbox_r50_fpn", dict(bbox=(28, 20))),
        ("segm_r50_fpn", dict(segm=(148, 148))),
        ("pose_r50_fpn", dict(bbox=(28, 20), keypoints=(72, 72))),
        ("pose_r50_fpn_kps_box", dict(keypoints=(72, 72))),
    ],
)
def test_branches(name, channels):
    branches = dict(build_model(load_config(f"lsnet_{name}.py")).bbox_head.branches)
    assert branches.pop("cls").out.bias[0].item() == pytest.approx(-math.log(99))
    assert {
        t: (b.init_out.out_channels, b.out.out_channels) for t, b in branches.items()
    } == channels
    for branch in branches.values():
        assert branch.tower[0].conv.weight.std().item() == pytest.approx(0.01, rel=0.02)
        assert branch.pyramid.weight.std().item() == pytest.approx(math.sqrt(2 / 2304), rel=0.02)


def test_where_pyramid_dcn_reads(monkeypatch):
    levels = [torch.zeros(1, 2, side, side) for side in (64, 32, 16, 8, 4)]
    offsets = [torch.tensor([-1.5, 2]).view(1, 2, 1, 1).expand_as(level) for level in levels]
    layer = PyramidDCN(2, 2, kernel_size=1)

    def where(table, maps, positions):  # the source's side, y and x
        return torch.cat([maps[:, 1:2], positions[:, 0].flip(1)], 1)

    monkeypatch.setattr(layer, "sample", where)
    read = [level[0, :, 2, 3].view(3, 3).tolist() for level in layer(levels, offsets)]
    assert read[1] == [[32, 0.5, 5], [64, 1, 10], [16, 0.25, 2.5]]
    assert read[4] == [[4, 0.5, 5], [8, 1, 10], [16, 2, 20]]
    assert [side for side, _, _ in read[0]] == [64, 32, 16]


def naive_pyramid_dcn(levels, offsets, weight):
    results = []
    for offset, sources in zip(offsets, [(0, 1, 2), (1, 0, 2), (2, 1, 3), (3, 2, 1)], strict=True):
        height, width = offset.shape[2:]
        y = offset[:, 0::2] + torch.arange(height)[:, None]
        x = offset[:, 1::2] + torch.arange(width)
        parts = []
        for source in (levels[index] for index in sources):
            rows, columns = source.shape[2:]
            at = [
                (2 * x * columns / width + 1) / columns - 1,
                (2 * y * rows / height + 1) / rows - 1,
            ]
            taps = [
                F.grid_sample(source, tap, align_corners=False)
                for tap in torch.stack(at, -1).unbind(1)
            ]
            parts.append(torch.einsum("kbchw,ock->bohw", torch.stack(taps), weight.flatten(2)))
        results.append(torch.cat(parts, 1))
    return results


def test_pyramid_dcn_equals_grid_sample():
    sizes = [(13, 10), (7, 5), (4, 3), (2, 2)]
    levels = [torch.randn(2, 5, *size, requires_grad=True) for size in sizes]
    offsets = [(2 * torch.randn(2, 18, *size)).requires_grad_() for size in sizes]
    layer = PyramidDCN(5, 6)
    results = []
    for maps in (layer(levels, offsets), naive_pyramid_dcn(levels, offsets, layer.weight)):
        total = sum(level.sin().sum() for level in maps)
        results.append([*maps, *torch.autograd.grad(total, [*levels, *offsets, layer.weight])])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        (["segm"], [[12, 10, 50, 60], [5, 5, 20, 20]]),
        (["keypoints"], [[20, 30, 40, 35], [0, 0, 0, 0]]),
        (["bbox", "segm", "keypoints"], [[10, 10, 50, 60], [5, 5, 20, 20]]),
    ],
)
def test_the_box_that_assigns(tasks, expected):
    batch = make_batch(((64, 64), [[10, 10, 50, 60], [5, 5, 20, 20]]))
    labels = batch["data_samples"][0].gt_instances.bboxes.landmarks
    labels["contours"][0, :, 0].clamp_(min=12)
    labels["keypoints"].zero_()[0, :2] = torch.tensor([[20, 35, 1], [40, 30, 1]])
    model = build_model(load_config("lsnet_multi_tiny.py", **{"model.bbox_head.tasks": tasks}))
    truth = GroundTruth.of(model.data_preprocessor(batch)["data_samples"], torch.device("cpu"))
    assert_close(model.bbox_head.as_assigned(truth).boxes[0], torch.tensor(expected), 1e-6)


def test_unlabelled_objects_train_only_the_box_of_the_multi_task_model():
    model = build_model(load_config("lsnet_multi_tiny.py"))
    batch = make_batch(((128, 128), random_boxes(8, 80)))
    labelled = losses_of(model, batch)
    for name in ("contours", "keypoints"):
        batch["data_samples"][0].gt_instances.bboxes.landmarks[name][..., 2] = 0
    for name, value in list(losses_of(model, batch).items())[1:]:
        assert labelled[name] > 0
        assert value == (0 if "segm" in name or "keypoints" in name else labelled[name]), name


def test_every_class_of_the_best_cells_may_pass():
    logits = torch.tensor([[3.0, 1, -9], [2, -9, -9], [-9, 0.5, -9]])
    logits = F.pad(logits, (0, 0, 0, 1), value=-9)
    grid = Grid.of([torch.empty(1, 1, 1, side) for side in (2, 1, 1)], (8, 16, 32), 0.0)
    test_cfg = ConfigDict(nms_pre=1, score_thr=0.05, max_per_img=1)
    rows, labels, _ = best_cells_by_level(logits, grid, test_cfg)
    assert list(zip(rows.tolist(), labels.tolist(), strict=True)) == [(0, 0), (0, 1), (2, 1)]


def test_voting():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 10], [0, 0, 10, 9.5]])
    pooled = InstanceData(
        bboxes=boxes,
        scores=torch.tensor([0.6, 0.3, 0.5, 0.1]),
        labels=torch.tensor([0, 0, 1, 0]),
        contours=boxes[:, None, 2:],
    )
    voted = vote(pooled)
    # The class with a single detection keeps it; the last box's 0.1 x 0.05 is too little to stay.
    assert voted.labels.tolist() == [0, 1, 0]
    assert voted.scores.tolist() == pytest.approx([0.6, 0.5, 0.3 * 0.2])
    assert voted.bboxes[:, 3].tolist() == pytest.approx([6 + 2.4 + 0.95, 10, 8])
    assert voted.contours[:, 0].equal(voted.bboxes[:, 2:])
