import json
import pickle
import shutil
import subprocess
import time

import pytest
import torch

from mmdet_points.engine.checkpoint_format import read_checkpoint
from tests.helpers import STOCK_CONFIGS, copy_with_edits, python, run_command

TINY = "reppoints_tiny.py"


def scores(work_dir, checkpoint, data, *flags, config=TINY):
    run_command("test", config, checkpoint, "--data", data, "--work-dir", work_dir, *flags)
    return json.loads((work_dir / "metrics.json").read_text())


def test_test_repeats_the_best_validation_score(trained, shapes, tmp_path):
    flags = (
        "--eval",
        "bbox",
        "fd",
        "--show-dir",
        tmp_path / "shown",
        "--out",
        tmp_path / "out.pkl",
    )
    metrics = scores(tmp_path, trained / "best.pth", shapes, *flags)
    assert metrics["coco/bbox_mAP"] == read_checkpoint(trained / "best.pth")["meta"]["score"]
    assert metrics["coco/bbox_mAP_50"] > 0.02
    assert metrics["coco/FD_50"] == pytest.approx(1 - metrics["coco/bbox_mAP_50"])
    assert len(list((tmp_path / "shown").glob("*.jpg"))) == 5
    predictions = pickle.loads((tmp_path / "out.pkl").read_bytes())
    assert predictions[0]["pred_instances"]["points"].shape[1:] == (9, 2)


def test_batching_and_the_order_of_categories_do_not_change_scores(trained, shapes, tmp_path):
    expected = scores(tmp_path / "a", trained / "best.pth", shapes)
    reordered = copy_with_edits(shapes, tmp_path / "data", lambda c: c["categories"].reverse())
    actual = scores(tmp_path / "b", trained / "best.pth", reordered, "--batch-size", 3)
    assert actual == pytest.approx(expected, abs=1e-3)
    with_views = scores(tmp_path / "c", trained / "best.pth", shapes, "--tta")
    assert with_views != expected and with_views["coco/bbox_mAP_50"] > 0.02


def test_default_work_directories_are_numbered(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    no_validation = ("--cfg-options", "val_cfg=None", "val_dataloader=None", "val_evaluator=None")
    for _ in range(2):
        run_command("train", TINY, "--data", shapes, *no_validation, "train_cfg.max_epochs=1")
    run_command("train", TINY, "--resume", "--epochs", 2)
    runs = tmp_path / "work_dirs" / "reppoints_tiny"
    assert [read_checkpoint(runs / n / "best.pth")["meta"]["epoch"] for n in "12"] == [1, 2]


def test_a_killed_run_resumes(shapes, tmp_path):
    command = ("train", TINY, "--work-dir", tmp_path)
    first = python("-m", "mmdet_points", *command, "--data", shapes, "--epochs", 6)
    with subprocess.Popen(**first, stdout=subprocess.DEVNULL) as process:
        while not (tmp_path / "epoch_2.pth").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "epoch_6.pth").exists()
    run_command(*command, "--resume")
    last = read_checkpoint(tmp_path / "epoch_6.pth")
    assert last["meta"]["iter"] == last["optimizer"]["state"][0]["step"] == 6 * 4
    assert "resumed epoch" in max(tmp_path.glob("*/*.log")).read_text()


def test_a_moved_run_resumes_with_a_new_length_and_keeps_its_best(trained, tmp_path):
    work_dir = shutil.copytree(trained, tmp_path / "moved")
    best = read_checkpoint(work_dir / "best.pth")
    best["meta"]["score"] = 0.99
    torch.save(best, work_dir / "best.pth")
    run_command(
        "train", TINY, "--work-dir", work_dir, "--resume", "--epochs", 26, "--batch-size", 8
    )
    before, after = (read_checkpoint(work_dir / f"epoch_{n}.pth") for n in (24, 26))
    assert after["meta"]["iter"] == 26 * 2
    name = "bbox_head.reppoints_cls_out.weight"
    assert (after["state_dict"][name] - before["state_dict"][name]).abs().max() > 1e-5
    assert read_checkpoint(work_dir / "best.pth")["meta"]["score"] == 0.99
    assert (trained / "epoch_22.pth").exists()  # the original is untouched


def test_a_stock_config_trains_resumes_and_tests(shapes, tmp_path):
    config = tmp_path / "stock.py"
    config.write_text(
        f"_base_ = {str(STOCK_CONFIGS / 'reppoints/reppoints-moment_r50_fpn_1x_coco.py')!r}\n"
        "model = dict(backbone=dict(depth=18, init_cfg=None),\n"
        "    neck=dict(in_channels=[64, 128, 256, 512]), bbox_head=dict(stacked_convs=1),\n"
        "    train_cfg=dict(init=dict(assigner=dict(_delete_=True, type='CenterBinAssigner'))),\n"
        "    test_cfg=dict(score_thr=0))\n"
        "train_dataloader = dict(num_workers=0, persistent_workers=False)\n"
        "val_dataloader = test_dataloader = train_dataloader\n"
        "_base_.train_dataloader.dataset.pipeline[2].scale = (64, 64)\n"
        "_base_.val_dataloader.dataset.pipeline[1].scale = (64, 64)\n"
        "_base_.test_dataloader.dataset.pipeline[1].scale = (64, 64)\n"
    )
    command = ("train", config, "--work-dir", tmp_path / "run", "--batch-size", 8)
    run_command(*command, "--data", shapes, "--epochs", 1)
    run_command(*command, "--resume", "--epochs", 2)
    metrics = scores(
        tmp_path, tmp_path / "run/epoch_2.pth", shapes, "--eval", "bbox", "fd", config=config
    )
    assert 0 <= metrics["coco/bbox_mAP"] < 1 and 0 < metrics["coco/FD"] <= 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train reppoints_r50_fpn.py", r"data/coco/annotations/instances_train2017.json.*--data"),
        ("train nothing.py", "There is no config nothing.py"),
        ("train typo/{tiny}", "There is no config typo"),
        ("train {tiny} --resume elsewhere/epoch_1.pth --work-dir {run}", "already holds"),
        ("train {tiny} --data nowhere", "is not a folder or a file"),
        ("train {tiny} --data {data} --resume", "no run in work_dirs"),
        ("train {tiny} --data {data} --work-dir {run}", "already holds checkpoints"),
        ("train {tiny} --data {data} --resume {run}/best.pth", "no optimiser state"),
        ("train {data}/images/00000.jpg", "cannot be loaded"),
        ("train {tiny} --data {data} --cfg-options model.neck.width=3", "cannot be built.*'width'"),
        ("train {tiny} --data {data} --cfg-options model.neck.type=Nek", "cannot be built.*Nek"),
        ("train {tiny} --data {data} --cfg-options model.type.x=1", "do not fit the config"),
        ("train {tiny} --data {data} --work-dir {data}/images/00000.jpg/run", "Not a directory"),
        ("predict {run}/best.pth {data}/images --device gpu", "The device gpu cannot be used"),
        ("test {tiny} --data {data}", "Name the checkpoint"),
        ("test {tiny} {run}/best.pth --data {data} --eval segm", "only bbox"),
        ("test reppoints_r18_fpn.py {run}/best.pth --data {data}", "does not fit the config"),
        ("test {tiny} {run}/best.pth --data {data} --show-dir {data}/images", "would overwrite"),
    ],
)
def test_mistakes_get_a_message(trained, shapes, tmp_path, monkeypatch, command, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=cause):
        run_command(*(word.format(tiny=TINY, data=shapes, run=trained) for word in command.split()))
