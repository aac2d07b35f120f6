"""The loaders that a GPU gets, run on whatever is here."""

import json
import os
from unittest import mock

import cv2
import pytest
import torch
from mmengine.runner import Runner

from mmdet_points.cli import adapt_loaders, adapt_schedule
from tests.helpers import adapted_config, build_model, copy_with_edits, losses_of, run_command


@pytest.fixture
def with_a_gpu(monkeypatch):
    """In the eyes of the adaptations."""
    seen = mock.Mock(wraps=torch, cuda=mock.Mock(is_available=lambda: True, device_count=lambda: 1))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    for module in (adapt_loaders, adapt_schedule):
        monkeypatch.setattr(module, "torch", seen)


@pytest.mark.parametrize("config", ["lsnet_multi_tiny", "centernet_pose_tiny", "centernet_3d_tiny"])
def test_a_packed_batch_gives_the_losses_of_stocks(config, with_a_gpu, shapes, scenes):
    cfg = adapted_config(config, scenes if "_3d" in config else shapes).cfg
    assert cfg.train_dataloader.collate_fn.type == "packed_collate"
    packed, plain = (
        next(iter(Runner.build_dataloader(dict(cfg.train_dataloader, **changes), seed=0)))
        for changes in ({}, dict(collate_fn=dict(type="pseudo_collate")))
    )
    assert not packed["data_samples"][0].gt_instances.labels.is_shared()
    assert torch.is_tensor(packed["inputs"]) or config.startswith("lsnet")
    model = build_model(cfg)
    assert losses_of(model, packed) == losses_of(model, plain)


def test_batches_of_similar_shapes_score_as_single_images_do(trained, shapes, tmp_path, request):
    def crop_some(content):
        for image in content["images"][::2]:
            pixels = cv2.imread(str(shapes / "images" / image["file_name"]))[:, :200]
            image.update(width=200, file_name=str(tmp_path / image["file_name"]))
            cv2.imwrite(image["file_name"], pixels)

    data = copy_with_edits(shapes, tmp_path / "data", crop_some, ["val"])

    def scores(name):
        flags = "--data", data, "--work-dir", tmp_path / name, "--precision", "fp32"
        run_command("test", "reppoints_tiny", trained / "best.pth", *flags)
        return json.loads((tmp_path / name / "metrics.json").read_text())

    expected = scores("single")
    request.getfixturevalue("with_a_gpu")
    assert scores("batched") == pytest.approx(expected, abs=1e-6) and expected["coco/bbox_mAP"] > 0
    cfg = adapted_config("reppoints_tiny", data).cfg
    (batch,) = Runner.build_dataloader(cfg.val_dataloader, seed=0)
    assert [sample.ori_shape[1] for sample in batch["data_samples"]] == [200, 200, 200, 320, 320]


@pytest.mark.parametrize(("epochs", "interval"), [(3, 1), (24, 6), (400, 63)])
def test_short_epochs_are_not_all_validated_and_saved(with_a_gpu, shapes, epochs, interval):
    cfg = adapted_config("reppoints_r18_fpn", shapes, "--epochs", epochs).cfg
    assert cfg.train_cfg.val_interval == cfg.default_hooks.checkpoint.interval == interval
