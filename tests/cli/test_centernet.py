"""CenterNet's poses and 3D boxes through the commands."""

import json
import shutil

import pytest

from mmdet_points.datasets.kitti import read_objects
from tests.helpers import adapted_config, copy_with_edits, run_command

CONFIG = "centernet_3d_tiny.py"
ANY_SCORE = ("--cfg-options", "model.test_cfg.score_thr=0")


def trained(config, data, work_dir, epochs=1):
    flags = ("--epochs", epochs, "--cfg-options", f"train_cfg.val_interval={epochs}")
    run_command("train", config, "--data", data, "--work-dir", work_dir, *flags)
    return work_dir / "best.pth"


def scores(config, checkpoint, data, work_dir, *flags):
    run_command(
        "test", config, checkpoint, "--data", data, "--work-dir", work_dir, *flags, *ANY_SCORE
    )
    return json.loads((work_dir / "metrics.json").read_text())


@pytest.fixture(scope="module")
def checkpoint(scenes, tmp_path_factory):
    return trained(CONFIG, scenes, tmp_path_factory.mktemp("3d"), epochs=4)


def test_every_kitti_figure_is_labelled(checkpoint, scenes, tmp_path, capfd):
    flags = ("--eval", "kitti", "bbox", "--show-dir", tmp_path / "shown")
    metrics = scores(CONFIG, checkpoint, scenes, tmp_path, *flags)
    assert sum(key.startswith("kitti/Car_") for key in metrics) == 6 * 2 * 3
    assert {"kitti/Car_bev_iou0.5_R11_hard", "kitti/3d_mAP", "coco/bbox_mAP"} <= metrics.keys()
    assert "| bird's-eye AP | 0.25 (loose)" in capfd.readouterr().out
    assert len(list((tmp_path / "shown").glob("*.png"))) == 5


def test_results_for_kittis_server(checkpoint, scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data", ignore=shutil.ignore_patterns("label_2"))
    (data / "training").rename(data / "testing")
    (data / "ImageSets/val.txt").rename(data / "ImageSets/test.txt")
    command = (CONFIG, checkpoint, data, tmp_path, "--split", "test")
    with pytest.raises(SystemExit, match=r"no labels.*a folder as --out"):
        scores(*command)
    assert scores(*command, "--out", tmp_path / "results") == {}
    found = read_objects(tmp_path / "results" / f"0000{frame}.txt" for frame in range(16, 21))
    assert len(found.types) and set(found.types) <= {"Car", "Pedestrian", "Cyclist"}
    assert (found.cuboids[:, 5] > -0.01).all() and (found.scores < 1).all()
    assert scores(*command, "--out", tmp_path / "results") == {}  # its own are replaced
    (tmp_path / "results/000017.txt").write_text("mine")
    with pytest.raises(SystemExit, match=r"000017\.txt"):
        scores(*command, "--out", tmp_path / "results")
    assert (tmp_path / "results/000017.txt").read_text() == "mine"


def test_a_2d_model_trains_on_kitti_as_it_is_downloaded_and_gets_2d_scores(scenes, tmp_path):
    scenes = shutil.copytree(scenes, tmp_path / "data", ignore=shutil.ignore_patterns("ImageSets"))
    config = "centernet_tiny.py"
    metrics = scores(config, trained(config, scenes, tmp_path), scenes, tmp_path, "--eval", "kitti")
    assert {key.split("_")[1] for key in metrics if "_R40_" in key} == {"bbox"}


def test_a_3d_model_refuses_data_without_cameras(shapes, tmp_path):
    with pytest.raises(SystemExit, match="KITTI's layout"):
        trained(CONFIG, shapes, tmp_path)


@pytest.mark.parametrize("sides_are_named", [True, False])
def test_poses_of_any_skeleton_with_tta(shapes, tmp_path, sides_are_named):
    def rename(content):
        content["categories"][0]["keypoints"] = [f"joint{index}" for index in range(11)]

    data = shapes if sides_are_named else copy_with_edits(shapes, tmp_path / "data", rename)
    config = "centernet_pose_tiny.py"
    pipeline = adapted_config(config, data).get("train_dataloader.dataset.pipeline")
    assert (pipeline[2].get("flip_prob") != 0) == sides_are_named
    metrics = scores(config, trained(config, data, tmp_path), data, tmp_path, "--tta")
    assert {key for key in metrics if key.endswith("mAP")} == {
        "coco/bbox_mAP",
        "coco/keypoints_mAP",
    }
