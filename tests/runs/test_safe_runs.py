"""Runs that are interrupted, that go wrong, or that start from other weights."""

import errno
import shutil
from pathlib import Path

import pytest
import torch
from mmengine.fileio import LocalBackend

from mmdet_points.datasets.kitti import BENCHMARK_CLASSES
from mmdet_points.datasets.pixels import LoadAnyImage
from mmdet_points.datasets.synthetic import CLASSES
from mmdet_points.engine.checkpoint_format import KEY, read_checkpoint
from tests.helpers import adapted_config, copy_with_edits, logged, run_command

TINY = "centernet_tiny.py"
NO_VALIDATION = ("val_cfg=None", "val_dataloader=None", "val_evaluator=None")


def train(data, work_dir, *options, config=TINY, epochs=3, resume=()):
    flags = ("--data", data, "--work-dir", work_dir, "--epochs", epochs, *resume)
    run_command(
        "train", config, *flags, "--cfg-options", "randomness.seed=0", *NO_VALIDATION, *options
    )
    return read_checkpoint(work_dir / "best.pth")["state_dict"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU repeats a run exactly")
def test_a_run_that_a_full_disk_stopped_resumes_to_the_very_same_weights(
    shapes, tmp_path, monkeypatch
):
    keep_one = "default_hooks.checkpoint.max_keep_ckpts=1"
    expected, put = train(shapes, tmp_path / "whole", keep_one), LocalBackend.put

    def fill_the_disk(backend, content, path):
        if "epoch_2" in str(path):
            put(backend, content[:1000], path)
            raise OSError(errno.ENOSPC, "No space left on device")
        put(backend, content, path)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"epoch_2\.pth: No space"):
        patch.setattr(LocalBackend, "put", fill_the_disk)
        train(shapes, tmp_path / "cut", keep_one)
    assert [path.name for path in (tmp_path / "cut").glob("*.pth*")] == ["epoch_1.pth"]
    (tmp_path / "cut/last_checkpoint").write_text("")  # as stock's is, when it is killed there
    torch.testing.assert_close(
        train(shapes, tmp_path / "cut", resume=["--resume"]), expected, rtol=0, atol=0
    )
    assert [path.name for path in (tmp_path / "cut").glob("epoch*")] == ["epoch_3.pth"]


@pytest.mark.parametrize("spoilt", ["00003.jpg", ".jpg"])
def test_a_loss_that_is_not_finite_is_skipped_and_if_it_persists_stops_the_run(
    shapes, tmp_path, monkeypatch, spoilt
):
    load = LoadAnyImage.transform

    def spoil(self, results):
        results = load(self, results)
        return dict(
            results, img=results["img"] * (torch.nan if results["img_path"].endswith(spoilt) else 1)
        )

    monkeypatch.setattr(LoadAnyImage, "transform", spoil)
    if spoilt == ".jpg":
        with pytest.raises(SystemExit, match=r"no longer finite.*000\d\d\.jpg"):
            train(shapes, tmp_path, config="reppoints_tiny.py")
    else:
        with logged() as lines:
            train(shapes, tmp_path, config="reppoints_tiny.py")
        assert sum(spoilt in line and "was skipped" in line for line in lines) == 3
    for path in tmp_path.glob("*.pth"):
        assert all(
            values.isfinite().all() for values in read_checkpoint(path)["state_dict"].values()
        )


@pytest.mark.parametrize("names", [("star", "moon"), ("triangle", "moon", "star", "figure")])
def test_fine_tuning_keeps_every_weight_that_fits(trained, shapes, tmp_path, names):
    def rename(content):
        content["categories"] = [dict(id=i, name=name) for i, name in enumerate(names, 1)]
        content["annotations"] = [
            a for a in content["annotations"] if a["category_id"] <= len(names)
        ]

    options = (f"load_from={trained / 'best.pth'}", "optim_wrapper.optimizer.lr=0")
    data = copy_with_edits(shapes, tmp_path / "data", rename)
    with logged() as lines:
        tuned = train(data, tmp_path, *options, config="reppoints_tiny.py", epochs=1)
    assert any(
        "['moon'] start afresh, in bbox_head.reppoints_cls_out.bias" in line for line in lines
    )
    for name, values in read_checkpoint(trained / "best.pth")["state_dict"].items():
        if "cls_out" in name:
            kept = [
                row.equal(values[CLASSES.index(n) if n in CLASSES else i])
                for i, (n, row) in enumerate(zip(names, tuned[name], strict=True))
            ]
            assert kept == [n != "moon" for n in names]
        elif "running" not in name and "tracked" not in name:
            assert tuned[name].equal(values), name


def test_weights_of_another_backbone_are_refused(trained, shapes, tmp_path):
    with pytest.raises(SystemExit, match="not a checkpoint of this model"):
        train(shapes, tmp_path, f"load_from={trained / 'best.pth'}", config="reppoints_r18_fpn.py")


@pytest.mark.parametrize(
    "option", [{"model.neck.type": "builtins.dict"}, {"val_evaluator.json_file": "notes"}]
)
def test_a_resumed_checkpoint_cannot_name_code_or_a_file_to_write(trained, tmp_path, option):
    work_dir = shutil.copytree(trained, tmp_path / "run")
    path = work_dir / Path((work_dir / "last_checkpoint").read_text()).name
    content = read_checkpoint(path)
    content[KEY]["request"]["cfg_options"] = option
    torch.save(content, path)
    with pytest.raises(SystemExit, match="could run code"):
        run_command("train", "reppoints_tiny.py", "--work-dir", work_dir, "--resume")


def test_checkpoints_in_another_folder_are_resumed_and_guarded(shapes, tmp_path):
    elsewhere = f"default_hooks.checkpoint.out_dir={tmp_path / 'disk'}"
    train(shapes, tmp_path / "run", elsewhere, epochs=1)
    (tmp_path / "run/best.pth").unlink()
    with pytest.raises(SystemExit, match="already holds checkpoints"):
        train(shapes, tmp_path / "run", elsewhere, epochs=1)
    with pytest.raises(SystemExit, match=r"out_dir.*pass it again"):
        train(shapes, tmp_path / "run", resume=["--resume"])
    with logged() as lines:
        train(shapes, tmp_path / "run", elsewhere, epochs=2, resume=["--resume"])
    assert "resumed epoch: 1, iter: 4" in lines and (tmp_path / "disk/run/epoch_2.pth").exists()


def test_data_sets_of_different_image_sizes_can_be_concatenated(shapes, scenes, tmp_path):
    cfg = adapted_config(TINY, scenes, "--epochs", 1).cfg
    wide = dict(cfg.train_dataloader.dataset)

    def rename(content):
        content["categories"] = [dict(id=i, name=n) for i, n in enumerate(BENCHMARK_CLASSES, 1)]
        content["annotations"] = [a for a in content["annotations"] if a["category_id"] <= 3]

    other = adapted_config(TINY, copy_with_edits(shapes, tmp_path / "data", rename)).cfg
    parts = [wide, other.train_dataloader.dataset]
    cfg.train_dataloader.dataset = dict(type="ConcatDataset", datasets=parts)
    cfg.dump(tmp_path / "both.py")
    run_command("train", tmp_path / "both.py", "--work-dir", tmp_path)
    described = read_checkpoint(tmp_path / "best.pth")[KEY]
    assert described["classes"] == list(BENCHMARK_CLASSES) and described["image_size"] == (640, 192)
