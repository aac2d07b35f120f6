"""A run goes on only as the same model, and only one at a time in a work directory."""

import json
import shutil
import subprocess

import pytest

from mmdet_points import train
from mmdet_points.datasets.synthetic import write_dataset
from mmdet_points.engine.checkpoint_format import read_checkpoint
from mmdet_points.errors import UserError
from tests.helpers import python, run_command
from tests.runs.small import TINY, contents, edit_checkpoint, log_of, train_briefly


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("centernet_tiny_giou", {}),  # nearly all of whose weights fit
        ("reppoints_tiny", {}),
        (TINY, {"model.bbox_head.feat_channels": 8}),
    ],
)
def test_another_model_is_refused_and_the_run_is_left_as_it_was(copied, config, options):
    before = {path: path.read_bytes() for path in copied.glob("*.p[ty]*")}
    with pytest.raises(UserError, match="model"):
        train(config=config, work_dir=copied, resume=True, epochs=3, cfg_options=options)
    assert {path: path.read_bytes() for path in copied.glob("*.p[ty]*")} == before


def best_score_after_resuming(work_dir, config=TINY, **keywords):
    edit_checkpoint(work_dir / "best.pth", lambda content: content["meta"].update(score=0.9))
    run = train(config=config, work_dir=work_dir, resume=True, epochs=3, **keywords)
    return read_checkpoint(run.best)["meta"]["score"]


def test_the_best_score_holds_on_the_same_validation_set_even_if_it_has_moved(copied, few):
    assert best_score_after_resuming(copied, data=shutil.copytree(few, "moved")) == 0.9


def test_the_best_score_holds_when_resumed_from_the_saved_config(copied):
    assert best_score_after_resuming(copied, copied / f"{TINY}_as_run.py") == 0.9


@pytest.mark.parametrize("change", ["another set", "fewer images", "other labels"])
def test_the_best_score_starts_afresh_on_another_validation_set(copied, few, tmp_path, change):
    data = shutil.copytree(few, tmp_path / "data")
    file, keywords = data / "annotations/instances_val.json", {}
    content = json.loads(file.read_text())
    if change == "another set":  # under the same names
        write_dataset(tmp_path / "other", train=4, val=2, seed=1)
        keywords.update(val_data=tmp_path / "other")
    elif change == "fewer images":
        gone = content["images"].pop()["id"]
        content["annotations"] = [a for a in content["annotations"] if a["image_id"] != gone]
    else:
        content["annotations"][0]["bbox"][2] /= 2
    file.write_text(json.dumps(content))
    assert best_score_after_resuming(copied, data=data, **keywords) < 0.9
    assert read_checkpoint(copied / "best.pth")["meta"]["epoch"] == 3
    assert "afresh" in log_of(copied)


HOLD = """
import os, sys
from mmengine.runner import Runner
from mmdet_points import train

def wait(runner):
    print("training", flush=True)
    sys.stdin.read()

Runner.train = wait
train(config="centernet_tiny", data=sys.argv[1], work_dir="run", device="cpu", verbose=False)
"""


def test_a_work_directory_is_locked_until_its_run_ends_even_by_a_kill(few):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with subprocess.Popen(**python("-c", HOLD, few), **pipes) as first:
        assert "training\n" in first.stdout
        before = contents("run")  # it holds no checkpoint yet
        with pytest.raises(UserError, match=r"(?i)another run|in use"):
            train_briefly(few, "run")
        with pytest.raises(SystemExit, match=r"(?i)another run|in use"):
            run_command("train", TINY, "--data", few, "--work-dir", "run", "--resume")
        assert contents("run") == before
        first.kill()
    assert train_briefly(few, "run").best.exists()


def test_a_run_that_fails_lets_go_of_its_work_directory(few):
    with pytest.raises(Exception, match="width") as failure:  # which keeps its frames alive
        train_briefly(few, "run", cfg_options={"model.neck.width": 3})
    assert failure.traceback and train_briefly(few, "run").best.exists()
