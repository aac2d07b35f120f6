"""Masks and poses through the commands."""

import json
import re

import pytest

from mmdet_points import load_detector
from mmdet_points.datasets.synthetic import JOINTS
from mmdet_points.errors import UserError
from mmdet_points.runs import Draft
from mmdet_points.runs.heads import fit_to_checkpoint
from tests.helpers import adapted_config, copy_with_edits, real_data, run_command

MULTI = "lsnet_multi_tiny.py"
ANY_SCORE = ("--cfg-options", "model.test_cfg.score_thr=0")


@pytest.fixture(scope="module")
def checkpoint(shapes, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("multi")
    flags = ("--epochs", 8, "--cfg-options", "randomness.seed=0", "train_cfg.val_interval=8")
    run_command("train", MULTI, "--data", shapes, "--work-dir", work_dir, *flags)
    return work_dir / "best.pth"


def without(*fields):
    def strip(content):
        for record in content["annotations"]:
            for field in fields:
                record.pop(field, None)

    return strip


@pytest.mark.parametrize(
    ("flags", "tasks"),
    [
        ((), {"bbox", "segm", "keypoints"}),
        (("--tta", "--eval", "keypoints", "segm"), {"segm", "keypoints"}),
    ],
)
def test_each_task_gets_scores_and_a_table(checkpoint, shapes, tmp_path, capfd, flags, tasks):
    common = ("--data", shapes, "--work-dir", tmp_path, "--show-dir", tmp_path / "shown")
    run_command("test", MULTI, checkpoint, *common, *flags, *ANY_SCORE)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert {key[5:-4] for key in metrics if key.endswith("_mAP")} == tasks
    assert set(re.findall(r"\| (\w+) +\| AP ", capfd.readouterr().out)) == tasks
    assert load_detector(checkpoint).dataset_meta["skeleton"]["joints"] == list(JOINTS)


def test_results_for_a_test_server(checkpoint, shapes, tmp_path):
    content = json.loads((shapes / "annotations" / "instances_val.json").read_text())
    categories = [dict(id=10 * c["id"], name=c["name"]) for c in content["categories"]]
    (tmp_path / "annotations").mkdir()
    (tmp_path / "test2017").symlink_to(shapes / "images")
    unlabelled = dict(images=content["images"], categories=categories)
    (tmp_path / "annotations" / "image_info_test-dev2017.json").write_text(json.dumps(unlabelled))
    command = (
        "test",
        MULTI,
        checkpoint,
        "--data",
        tmp_path,
        "--split",
        "test-dev",
        "--work-dir",
        tmp_path,
    )
    with pytest.raises(SystemExit, match=r"no labels.*--out"):
        run_command(*command)
    every_class = (*ANY_SCORE, "model.test_cfg.max_per_img=1000")
    run_command(*command, "--out", tmp_path / "r.json", *every_class)
    for task, field in dict(bbox="bbox", segm="segmentation", keypoints="keypoints").items():
        results = json.loads((tmp_path / f"r.{task}.json").read_text())
        assert set(results[0]) == {"image_id", "category_id", "score", field}
        assert {r["category_id"] for r in results} <= (
            {10} if task == "keypoints" else {10, 20, 30, 40}
        )
        assert {r["image_id"] for r in results} <= {image["id"] for image in content["images"]}


def test_branches_follow_the_labels(shapes, tmp_path):
    data = copy_with_edits(shapes, tmp_path / "data", without("segmentation", "keypoints"))
    run_command("train", MULTI, "--data", data, "--epochs", 1, "--work-dir", tmp_path)
    with pytest.raises(SystemExit, match="Cannot evaluate segm: this model gives only bbox"):
        run_command(
            "test",
            MULTI,
            tmp_path / "best.pth",
            "--data",
            shapes,
            "--eval",
            "segm",
            "--work-dir",
            tmp_path,
        )
    with pytest.raises(UserError, match=r"learns segm, for which .* has no labels"):
        adapted_config("lsnet_segm_tiny.py", data)


def test_a_pose_model_takes_the_skeleton_and_only_its_classes(shapes):
    draft = adapted_config("lsnet_pose_r50_fpn.py", shapes, "--cfg-options", "skeleton.sigmas=0.05")
    skeleton = draft.get("model.bbox_head.skeleton")
    assert (
        skeleton["sigmas"] == [0.05] * 11 and ("left_knee", "right_knee") in skeleton["flip_pairs"]
    )
    assert draft.get("train_dataloader.dataset.metainfo.classes") == ("figure",)


def test_cocos_files_are_joined_and_get_cocos_sigmas():
    from pycocotools.cocoeval import Params

    draft = adapted_config("lsnet_multi_r50_fpn.py", real_data("coco-mini"))
    assert draft.get("val_evaluator.keypoint_file").endswith("person_keypoints_val.json")
    sigmas = draft.get("model.bbox_head.skeleton.sigmas")
    assert sigmas == pytest.approx(Params("keypoints").kpt_oks_sigmas.tolist())


def test_joints_of_unknown_side_are_never_mirrored(shapes, tmp_path):
    def rename(content):
        content["categories"][0]["keypoints"] = [str(index) for index in range(11)]

    data = copy_with_edits(shapes, tmp_path, rename)
    for flags, probability in (((), 0), (("--cfg-options", "skeleton.flip_pairs=[(3,7)]"), 0.5)):
        pipeline = adapted_config(MULTI, data, *flags).get("train_dataloader.dataset.pipeline")
        assert [step.prob for step in pipeline if step.type == "RandomFlip"] == [probability]


def test_check_data_prints_the_bounds(shapes, capsys):
    run_command("check_data", "--data", shapes, "--contour-points", 9, 72, "--keypoint-noise", 0, 9)
    rows = re.findall(r"\| \d+ +\| ([\d.]{5}) ", capsys.readouterr().out)
    coarse, fine, exact, noisy = map(float, rows)
    assert coarse < 0.8 < fine and noisy < 0.8 and exact == 1


def test_the_checkpoint_says_where_classification_samples():
    draft = Draft("lsnet_pose_tiny.py")
    head = dict(draft.get("model.bbox_head"), classify_at=None)
    fit_to_checkpoint(draft, dict(model=dict(bbox_head=head)))
    assert draft.get("model.bbox_head.classify_at") == "bbox"


def test_a_stock_evaluator_is_left_as_it_is(shapes):
    draft = adapted_config(MULTI, shapes, "--cfg-options", "val_evaluator.type=CocoMetric")
    assert "keypoint_file" not in draft.cfg.val_evaluator
