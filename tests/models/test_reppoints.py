"""The definition of RepPoints, in worked numbers."""

import math

import pytest
import torch
from mmdet.registry import MODELS

from mmdet_points.models.coders import RepPointsCoder
from mmdet_points.models.ground_truth import GroundTruth
from tests.helpers import assert_close, build_model, load_config, losses_of, make_batch

POINTS = torch.tensor([[-2.0, 0, 2, -2, 0, 2, -2, 0, 4], [-1, -1, -1, 0, 0, 0, 1, 1, 1]]).T


def build_head(**changes):
    model = load_config("reppoints_r50_fpn.py").model
    return MODELS.build(
        dict(model.bbox_head, train_cfg=model.train_cfg, test_cfg=model.test_cfg, **changes)
    )


@pytest.mark.parametrize(
    ("method", "transfer", "expected"),
    [
        ("minmax", None, (64, 32, 112, 48)),
        ("partial_minmax", None, (64, 32, 96, 40)),
        ("moment", (0.0, 0.0), (64.912297, 33.071797, 98.643259, 46.928203)),
        ("moment", (math.log(2), 0.0), (48.046816, 33.071797, 115.508739, 46.928203)),
    ],
)
def test_pseudo_boxes(method, transfer, expected):
    coder = RepPointsCoder(transform_method=method)
    box = coder.pseudo_boxes(POINTS, transfer and torch.tensor(transfer))
    assert (8 * box + torch.tensor([80, 40, 80, 40])).tolist() == pytest.approx(expected, abs=2e-5)


def test_the_moment_scale_gets_a_hundredth_of_its_gradient():
    transfer = torch.zeros(2, requires_grad=True)
    RepPointsCoder().pseudo_boxes(POINTS, transfer)[2].backward()
    assert transfer.grad.tolist() == pytest.approx([0.021082, 0], abs=1e-6)


def test_coinciding_points_have_a_finite_gradient():
    points = torch.ones(9, 2, requires_grad=True)
    RepPointsCoder().pseudo_boxes(points, torch.zeros(2))[2].backward()
    assert points.grad[:, 0].tolist() == pytest.approx([1 / 9] * 9)


@pytest.mark.parametrize(
    ("changes", "count"), [({}, 5_341_558), (dict(norm_cfg=None), 5_340_022)], ids=["GN", "plain"]
)
def test_parameter_count(changes, count):
    assert sum(parameter.numel() for parameter in build_head(**changes).parameters()) == count


def test_initialisation():
    head = build_model(load_config("reppoints_r18_fpn.py")).bbox_head
    for layer in (head.reppoints_cls_conv, head.reppoints_pts_refine_conv, head.cls_convs[0].conv):
        assert layer.weight.std().item() == pytest.approx(0.01, rel=0.02)
    assert head.reppoints_cls_out.bias.tolist() == pytest.approx([-4.59512] * 80)


def test_box_loss():
    head = build_head(transform_method="minmax")
    grid = head([torch.zeros(1, 256, max(128 // s, 1), 128 // s) for s in head.point_strides]).grid
    row = torch.tensor([5 * 16 + 10])  # the location (80, 40)
    matches = torch.full((1, len(grid.cells)), -1).index_fill(1, row, 0)
    truth = GroundTruth(torch.tensor([[[62.0, 32, 120, 52]]]), None, None, {})
    for loss, expected in ((head.loss_bbox_refine, 0.282756), (head.loss_bbox_init, 0.141378)):
        actual = head._box_loss(loss, POINTS[None], grid, row, truth, matches)
        assert actual.item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("loss", [dict(type="SmoothL1Loss"), dict(type="GIoULoss")])
def test_computing_every_cell_as_a_gpu_does_changes_nothing(monkeypatch, loss):
    cfg = load_config("reppoints_tiny.py")
    cfg.model.bbox_head.loss_bbox_init = cfg.model.bbox_head.loss_bbox_refine = loss
    batch = make_batch(((96, 128), [[5, 9, 60, 50], [30, 2, 120, 90]]), ((64, 64), []), classes=3)
    sparse, dense = build_model(cfg), build_model(cfg)
    expected = losses_of(sparse, batch)
    monkeypatch.setattr("mmdet_points.models.grid.may_read", lambda _: False)
    actual = losses_of(dense, batch)
    (expected["loss"] + actual["loss"]).backward()
    for name in expected:
        assert_close(actual[name], expected[name], 1e-6, name)
    for name, parameter in sparse.named_parameters():
        assert_close(dense.get_parameter(name).grad, parameter.grad, 1e-4, name)


def test_the_returned_points_give_the_returned_boxes():
    cfg = load_config("reppoints_tiny.py", **{"model.test_cfg.score_thr": 0.0})
    model = build_model(cfg).eval()
    batch = make_batch(((96, 128), []))
    batch["data_samples"][0].set_metainfo(dict(ori_shape=(288, 256), scale_factor=(1 / 2, 1 / 3)))
    with torch.no_grad():
        found = model.test_step(batch)[0].pred_instances
    mean, deviation = found.points.mean(1), found.points.std(1)
    boxes = torch.cat([mean - deviation, mean + deviation], 1).clamp(min=0)
    assert found.points.shape == (100, 9, 2)
    assert_close(found.bboxes, boxes.minimum(torch.tensor([256, 288, 256, 288])), 1e-6)
