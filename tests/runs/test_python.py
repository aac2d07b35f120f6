"""`train` and `evaluate` are the commands, for a process that goes on afterwards."""

import json
import shutil
from pathlib import Path

import pytest

from mmdet_points import evaluate
from tests.helpers import run_command, run_python
from tests.runs.small import TINY, assert_same_weights, log_of, train_briefly


def test_train_equals_the_command(finished, few):
    flags = "--epochs", 2, "--device", "cpu", "--precision", "fp32", "--work-dir", "run"
    run_command("train", TINY, "--data", few, *flags, "--cfg-options", "randomness.seed=0")
    assert_same_weights("run/best.pth", finished.best)
    assert finished.best == finished.work_dir / "best.pth"
    files = [
        {path.name for path in folder.iterdir() if path.is_file()}
        for folder in (Path("run"), finished.work_dir)
    ]
    assert files[0] == files[1]


def test_evaluate_equals_the_command_with_a_config_or_without(trained, shapes):
    best = trained / "best.pth"
    metrics = evaluate(best, data=shapes, eval=["bbox", "fd"]).metrics
    assert metrics["coco/bbox_mAP"] > 0 and "coco/FD" in metrics
    forms = [best], ["reppoints_tiny", best], ["reppoints_tiny", "--checkpoint", best]
    for index, words in enumerate([*forms, ["--checkpoint", best]]):
        run_command("test", *words, "--data", shapes, "--eval", "bbox", "fd", "--work-dir", index)
        assert json.loads(Path(f"{index}/metrics.json").read_text()) == metrics


def test_a_runs_metrics_are_those_of_its_best_weights(shapes):
    run = train_briefly(shapes, "run", epochs=4, size=128)
    assert run.metrics == evaluate(run.best, data=shapes, device="cpu").metrics
    assert json.loads(json.dumps(run.metrics)) == run.metrics


def test_a_run_does_not_depend_on_those_before_it(finished, few):
    other = train_briefly(few, None, "reppoints_tiny", size=64, cfg_options={})
    again = train_briefly(few, None, epochs=2)
    assert_same_weights(again.best, finished.best)
    assert again.metrics == finished.metrics
    assert "RepPoints" not in log_of(again.work_dir) and "CenterNet" not in log_of(other.work_dir)


def test_labels_that_change_between_calls_are_read_again(trained, shapes):
    data = shutil.copytree(shapes, Path("data"))
    assert evaluate(trained / "best.pth", data=data).metrics["coco/bbox_mAP"] > 0
    file = data / "annotations/instances_val.json"
    content = json.loads(file.read_text())
    for record in content["annotations"]:
        record["bbox"] = [0, 0, 2, 2]
    file.write_text(json.dumps(content))
    assert evaluate(trained / "best.pth", data=data).metrics["coco/bbox_mAP"] == 0


def test_the_callers_options_are_not_changed(few):
    options = {"model.bbox_head": dict(feat_channels=8), "custom_hooks": [dict(type="EMAHook")]}
    before = json.dumps(options)
    train_briefly(few, "run", size=64, cfg_options=options)
    assert json.dumps(options) == before


def test_none_stands_for_any_keyword_left_out(few):
    left_out = dict.fromkeys(["resume", "val_data", "batch_size", "backbone", "cfg_options"])
    assert train_briefly(few, None, size=64, **left_out).best.exists()


def test_a_misspelt_keyword_is_refused(few):
    with pytest.raises(TypeError, match="batchsize"):
        train_briefly(few, "run", batchsize=2)


def test_nothing_is_left_behind_in_the_process(few):
    run_python(Path(__file__).with_name("leftovers.py"), few)
    assert json.loads(Path("changes.json").read_text()) == {}
