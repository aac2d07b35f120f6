"""The examples in projects/. That of the matrix neck is among MatrixNets' tests."""

import json

import pytest
import torch

from mmdet_points import Inferencer
from mmdet_points.models.layers import FastDCNv2
from tests.helpers import (
    ROOT,
    adapted_config,
    assert_close,
    build_model,
    load_config,
    real_data,
    run_command,
)

PROJECTS = ROOT / "projects"


def test_our_layer_takes_the_place_of_mmcvs_with_its_weights():
    config = PROJECTS / "fast_dcn/retinanet_r50_fast_dcn.py"
    ours, stock = (
        build_model(load_config(config, **{"model.backbone.dcn.type": layer})).backbone
        for layer in ("FastDCNv2", "DCNv2")
    )
    for name, parameter in stock.named_parameters():
        if "conv_offset" in name:
            parameter.data.normal_(std=0.02)
    ours.load_state_dict(stock.state_dict())
    assert sum(isinstance(module, FastDCNv2) for module in ours.modules()) == 13
    images = torch.randn(1, 3, 64, 96)
    assert_close(ours(images)[-1], stock(images)[-1], 1e-4)


def test_a_new_head_of_under_100_lines_learns_and_predicts(shapes, tmp_path):
    folder = PROJECTS / "extreme_center"
    assert len((folder / "head.py").read_text().splitlines()) < 100
    common = (folder / "extreme_center_tiny.py", "--data", shapes, "--work-dir", tmp_path)
    options = (
        "--cfg-options",
        "randomness.seed=0",
        "train_cfg.val_interval=30",
        "default_hooks.checkpoint.interval=30",
    )
    run_command("train", *common, "--epochs", 30, *options)
    run_command("test", *common, "--checkpoint", tmp_path / "best.pth", "--split", "train", "--tta")
    assert json.loads((tmp_path / "metrics.json").read_text())["coco/bbox_mAP_50"] > 0.05
    (prediction,) = Inferencer(tmp_path / "best.pth", min_score=0)(shapes / "images/00000.jpg")
    assert prediction.detections.extremes.shape[1:] == (4, 2)


def test_a_skeleton_of_ones_own():
    settings = adapted_config(
        PROJECTS / "animal_pose/centernet_mouse_tiny.py", real_data("mouse-keypoints")
    )
    assert build_model(settings.cfg).bbox_head.mirror_orders == dict(keypoints=[0, 2, 1, 3])
    assert settings.get("val_dataloader.dataset.metainfo.skeleton.sigmas") == pytest.approx(
        [0.08] * 3 + [0.15]
    )
