"""The loaders that a GPU gets, run on whatever is here."""

import json
import os
import sys
from unittest import mock

import cv2
import pytest
import torch
from mmengine.runner import Runner
from mmengine.structures import InstanceData

from mmdet_points.engine.checkpoint_format import read_checkpoint
from mmdet_points.runs import loaders
from tests.helpers import (
    ROOT,
    adapted_config,
    assert_same_detections,
    build_model,
    copy_with_edits,
    losses_of,
    run_command,
)


@pytest.fixture
def with_a_gpu(monkeypatch):
    """In the eyes of the adaptations, for a config that is not run."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr("mmdet_points.runs.draft.choose_device", lambda _: torch.device("cuda"))


@pytest.fixture
def with_a_gpus_loaders(monkeypatch):
    """For a command that runs on the device that is here."""

    def on_a_gpu(adapt):
        def adapted(draft, *arguments):
            with mock.patch.object(draft, "device", torch.device("cuda")):
                adapt(draft, *arguments)

        return adapted

    for name in ("fit_loaders", "batch_for_scoring"):
        monkeypatch.setattr(loaders, name, on_a_gpu(getattr(loaders, name)))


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

    def results(name):
        """By image. Scores such as AP would jump when two nearly tied detections swap places."""
        out = tmp_path / f"{name}.json"
        flags = "--data", data, "--work-dir", tmp_path / name, "--precision", "fp32", "--out", out
        run_command("test", "reppoints_tiny", trained / "best.pth", *flags)
        rows = sorted(json.loads(out.read_text()), key=lambda row: -row["score"])
        columns = dict(images="image_id", bboxes="bbox", scores="score", labels="category_id")
        found = InstanceData(
            **{name: torch.tensor([row[key] for row in rows]) for name, key in columns.items()}
        )
        return {image: found[found.images == image] for image in found.images.unique().tolist()}

    expected = results("single")
    request.getfixturevalue("with_a_gpus_loaders")
    actual = results("batched")
    assert actual.keys() == expected.keys() and len(expected) == 5
    for image, found in actual.items():
        assert_same_detections(found, expected[image])
    cfg = adapted_config("reppoints_tiny", data).cfg
    (batch,) = Runner.build_dataloader(cfg.val_dataloader, seed=0)
    assert [sample.ori_shape[1] for sample in batch["data_samples"]] == [200, 200, 200, 320, 320]


@pytest.mark.parametrize(("epochs", "interval"), [(3, 1), (24, 6), (400, 63)])
def test_short_epochs_are_not_all_validated_and_saved(with_a_gpu, shapes, epochs, interval):
    cfg = adapted_config("reppoints_r18_fpn", shapes, "--epochs", epochs).cfg
    assert cfg.train_cfg.val_interval == cfg.default_hooks.checkpoint.interval == interval


@pytest.mark.parametrize(
    ("start", "images", "expected"),
    [
        ("fork", 5000, (8, 8)),
        ("spawn", 5000, (4, 2)),
        ("windows", 5000, (4, 2)),
        ("spawn", 1200, (4, 1)),
        ("spawn", 100, (4, 0)),
        ("fork", 9, (3, 2)),
        ("fork", 2, (1, 1)),
    ],
)
def test_workers_follow_their_cost_and_the_data(
    with_a_gpu, monkeypatch, shapes, tmp_path, start, images, expected
):
    def resize(content):
        first = content["images"][0]
        content["images"] = [first] + [
            dict(first, id=10**6 + n, file_name=f"{first['id']}_{n}.jpg") for n in range(1, images)
        ]
        content["annotations"] = [a for a in content["annotations"] if a["image_id"] == first["id"]]

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32))
    platform = "win32" if start == "windows" else sys.platform
    monkeypatch.setattr(loaders, "sys", mock.Mock(platform=platform))
    options = ["env_cfg.mp_cfg.mp_start_method=spawn"] * (start == "spawn")
    data = copy_with_edits(shapes, tmp_path, resize)
    flags = "--cfg-options", "val_dataloader.batch_size=8", *options
    cfg = adapted_config("reppoints_tiny", data, *flags).cfg
    assert (cfg.train_dataloader.num_workers, cfg.val_dataloader.num_workers) == expected
    assert cfg.val_dataloader.get("persistent_workers", False) == (expected[1] > 0)


@pytest.mark.parametrize(("config", "apart"), [("reppoints_tiny", True), ("centernet_tiny", False)])
def test_only_a_gpus_training_batches_are_filled(request, shapes, config, apart):
    def sizes(loop):
        cfg = adapted_config(config, shapes, "--batch-size", 6, "--device", "cpu").cfg
        loader = Runner.build_dataloader(cfg[f"{loop}_dataloader"], seed=0)
        return list(map(len, loader.batch_sampler))

    assert sizes("train") == [6, 6, 4]
    request.getfixturevalue("with_a_gpu")
    assert sizes("train") == [6, 6, 6] and sizes("val") == [5]
    assert adapted_config(config, shapes).cfg.train_dataloader.batch_sampler.by_orientation == apart


@pytest.mark.parametrize("is_in_file", [False, True])
@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        ("reppoints_tiny", "num_workers", 0),
        ("reppoints_tiny", "num_workers", 12),
        ("reppoints_tiny", "persistent_workers", False),
        ("reppoints_tiny", "pin_memory", False),
        ("reppoints_tiny", "dataset.cache_mib", 0),
        ("reppoints_tiny", "batch_sampler", None),
        ("reppoints_tiny", "batch_sampler.type", "AspectRatioBatchSampler"),
        ("reppoints_tiny", "batch_sampler.drop_last", True),
        ("centernet_tiny", "drop_last", True),
    ],
)
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_users_values_win(with_a_gpu, shapes, tmp_path, config, key, value, is_in_file):
    flags = "--cfg-options", f"train_dataloader.{key}={value}"
    if is_in_file:
        text = repr(value)
        for name in reversed(key.split(".")):
            text = f"dict({name}={text})"
        base, config, flags = ROOT / "configs" / f"{config}.py", tmp_path / "own.py", ()
        config.write_text(f"_base_ = {str(base)!r}\ntrain_dataloader = {text}\n")
    draft = adapted_config(config, shapes, *flags)
    assert draft.get(f"train_dataloader.{key}") == value
    Runner.build_dataloader(draft.cfg.train_dataloader, seed=0)  # the options fit together


def test_processes_on_one_machine_share_the_bound_on_decoded_images(monkeypatch, shapes):
    monkeypatch.setattr(loaders, "get_world_size", lambda: 4)
    cfg = adapted_config("centernet_tiny", shapes, "--device", "cpu").cfg
    assert sum(cfg[f"{loop}_dataloader"].dataset.cache_mib for loop in ("train", "val")) == 2048 / 4


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'pin_memory'")
def test_neither_workers_nor_the_cache_nor_a_resume_change_a_seeded_run(
    with_a_gpus_loaders, shapes, tmp_path
):
    def weights(name, *flags):
        run_command("train", "centernet_tiny", "--work-dir", tmp_path / name, *flags)
        checkpoint = read_checkpoint(tmp_path / name / "epoch_3.pth")
        assert checkpoint["meta"]["iter"] == 9
        return checkpoint["state_dict"]

    flags = "--data", shapes, "--epochs", 3, "--batch-size", 6, "--device", "cpu", "--cfg-options"
    expected = weights("whole", *flags, "randomness.seed=0", "train_dataloader.num_workers=1")
    changes = "train_dataloader.num_workers=2", "train_dataloader.dataset.cache_mib=0"
    flags = "--resume", tmp_path / "whole/epoch_2.pth", "--device", "cpu", "--cfg-options"
    actual = weights("resumed", *flags, *changes)
    assert all(actual[name].equal(values) for name, values in expected.items())
