"""Declared and measured feature shapes, and the detector's refusal of parts that do not fit."""

import random

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from torch import nn

from mmdet_points.errors import UserError
from mmdet_points.models.detectors import PointDetector
from mmdet_points.models.features import (
    IMAGE,
    FeatureShape,
    build_backbone,
    build_neck,
    measured_shapes,
    registered_type,
)
from mmdet_points.models.heads import HeadTasks
from tests.helpers import CONFIGS, TINY_CONFIGS, load_config

PYRAMID = [FeatureShape(8, 8), FeatureShape(12, 16), FeatureShape(20, 32)]
SLIM_HOURGLASS = dict(downsample_times=1, stage_channels=[8, 8], stage_blocks=[1, 1])


def built(name, **overrides):
    return MODELS.build(load_config(name, **{f"model.{k}": v for k, v in overrides.items()}).model)


class Restless(nn.Module):
    """A user's backbone that changes all it can whenever it runs."""

    def __init__(self, stride=(4, 4)):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 5, stride, stride), nn.BatchNorm2d(5)
        self.calls = 0

    def forward(self, images):
        self.calls += 1
        noise = torch.rand(()) + random.random() + np.random.rand()
        return [self.norm.train()(self.conv(images)) + noise]


class ForOneSize(Restless):
    def forward(self, images):
        assert images.shape[2:] == (224, 224)
        return super().forward(images)


@pytest.mark.parametrize(
    "cfg",
    [
        dict(type="DLATrunk", name="dla46_c"),
        dict(type="StackedHourglass", num_stacks=2, feat_channel=12, **SLIM_HOURGLASS),
        dict(type="TimmBackbone", name="test_vit", strides=[8, 64]),
    ],
)
def test_a_backbone_declares_what_it_gives(cfg):
    backbone, declared = build_backbone(cfg)
    assert declared == measured_shapes(backbone, IMAGE)


@pytest.mark.parametrize(
    "cfg",
    [
        dict(type="DLAUpNeck"),
        dict(type="MatrixNeck", out_channels=4, size=4, band=1),
        dict(type="UpConvNeck", channels=[8, 4]),
    ],
)
def test_a_neck_declares_what_it_gives(cfg):
    neck, declared = build_neck(cfg, PYRAMID)
    assert declared == measured_shapes(neck, PYRAMID)


def test_mmdetections_parts_are_measured():
    _, shapes = build_backbone(dict(type="ResNet", depth=18, base_channels=4, out_indices=[1, 3]))
    assert shapes == [(8, 8), (32, 32)]
    _, shapes = build_neck(dict(type="FPN", out_channels=4, num_outs=7), PYRAMID)
    assert shapes == [(4, stride) for stride in (8, 16, 32, 64, 128, 256, 512)]


@pytest.mark.parametrize("seed", range(5))
def test_any_pair_of_strides_is_measured(seed):
    across, down = (2 ** random.Random(seed + i).randrange(8) for i in (0, 100))
    ((_, stride),) = measured_shapes(Restless((down, across)), IMAGE)
    assert stride == (across if across == down else (across, down))


def test_measuring_leaves_no_trace():
    def draws():
        return torch.rand(()).item(), random.random(), np.random.rand()

    def seed():
        torch.manual_seed(0), random.seed(0), np.random.seed(0)

    part = Restless()
    before = {name: values.clone() for name, values in part.state_dict().items()}
    seed()
    expected = draws()
    seed()
    assert measured_shapes(part, IMAGE) == [(5, 4)]
    assert draws() == expected and part.calls == 0 and part.training
    torch.testing.assert_close(part.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("backbone", [dict(type=ForOneSize), dict(type=Restless, stride=(14, 14))])
def test_a_part_that_cannot_be_measured_is_taken_on_trust(backbone):
    model = built("centernet_tiny.py", backbone=dict(backbone, _delete_=True), neck=None)
    assert measured_shapes(model.backbone, IMAGE) is None


@pytest.mark.parametrize("name", TINY_CONFIGS)
def test_in_channels_follow_when_left_out(name):
    cfg = load_config(name)
    torch.manual_seed(0)
    expected = MODELS.build(cfg.model).state_dict()
    del cfg.model.neck["in_channels"], cfg.model.bbox_head["in_channels"]
    torch.manual_seed(0)
    torch.testing.assert_close(MODELS.build(cfg.model).state_dict(), expected, rtol=0, atol=0)


FROM_STRIDE_8 = {"backbone.out_indices": [1, 2, 3], "neck.in_channels": None}


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("centernet", FROM_STRIDE_8, r"strides \[4\], but gets \[8\].*coder.stride"),
        ("triplets", {"bbox_head.num_stacks": 2}, r"\[4, 4\], but gets \[4\].*num_stacks"),
        ("reppoints", {"neck.start_level": 0}, r"\[8, 16, 32, 64\], but gets \[4, 8, 16, 32\]"),
        ("lsnet_bbox", {"bbox_head.point_strides": [8, 16]}, r"gets \[8, 16, 32\].*point_strides"),
        ("matrixnet_centers", {"neck.band": 0}, r"\[8, \(8, 16\).*gets \[8, 16, 32, 64\]"),
        ("centernet", {"bbox_head.in_channels": 64}, r"in_channels is 64, but .* \[16\]"),
        ("centernet", {"backbone.base_channels": 8}, r"neck.in_channels is \[16, .* \[8, 16"),
        ("reppoints", {"backbone.base_channels": 8}, r"neck.in_channels is \[16, .* \[8, 16"),
        ("centernet", FROM_STRIDE_8 | {"backbone.out_indices": [0, 2]}, r"double.*\[4, 16\]"),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, overrides, message):
    with pytest.raises(UserError, match=message):
        built(f"{name}_tiny.py", **overrides)


def test_a_head_may_be_told_another_stride():
    model = built(
        "centernet_tiny.py",
        **FROM_STRIDE_8,
        **{"bbox_head.coder.stride": 8, "bbox_head.in_channels": None},
    )
    assert model.extract_feat(torch.zeros(2, 3, 64, 96))[0].shape == (2, 32, 8, 12)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_head_declares_the_tasks_that_its_config_loads_and_scores(name):
    cfg = load_config(name)
    head = cfg.model.bbox_head
    tasks: HeadTasks = registered_type(head).declared_tasks(head)
    assert list(tasks.learned) == cfg.train_dataloader.dataset.get("tasks", [])
    assert list(tasks.predicted) == cfg.val_evaluator.get("predicted", ["bbox"])
    assert tasks.lead in tasks.predicted
    assert (tasks.skeleton_key is not None) == ("keypoints" in tasks.learned)


def test_a_subclass_that_picks_its_own_maps_is_not_refused():
    class WithoutTheCoarsest(PointDetector):
        def extract_feat(self, images):
            return super().extract_feat(images)[:-1]

    cfg = load_config("reppoints_tiny.py", **{"model.bbox_head.point_strides": [8, 16, 32]})
    model = MODELS.build(dict(cfg.model, type=WithoutTheCoarsest))
    assert len(model(torch.zeros(1, 3, 64, 64)).logits) == 64 + 16 + 4
