"""What a run writes, and what it leaves alone."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmdet_points import Inferencer, evaluate
from mmdet_points.engine.checkpoint_format import read_checkpoint
from mmdet_points.errors import UserError
from tests.helpers import ROOT, run_command
from tests.runs.small import TINY, assert_same_weights, contents, own_config, train_briefly

SAVED = f"{TINY}_as_run.py"


@pytest.mark.parametrize("name", ["mine.pkl", "mine.json", "data/annotations/instances_val.json"])
def test_results_do_not_replace_a_users_file(finished, few, name):
    shutil.copytree(few, "data")
    Path("mine.pkl").write_bytes(b"mine")
    Path("mine.json").write_text("[]")
    before = Path(name).read_bytes()
    with pytest.raises(SystemExit, match=Path(name).name):
        run_command("test", finished.best, "--data", "data", "--out", name)
    with pytest.raises(UserError, match=Path(name).name):
        evaluate(finished.best, data="data", out=name)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("name", ["results.pkl", "results.json"])
def test_results_replace_our_own_until_the_user_edits_them(finished, few, name):
    evaluate(finished.best, data=few, out=name)
    first = Path(name).read_bytes()
    evaluate(finished.best, data=few, out=name, split="train")
    assert Path(name).read_bytes() != first
    Path(name).write_bytes(b"mine")
    with pytest.raises(UserError, match=name):
        evaluate(finished.best, data=few, out=name)
    assert Path(name).read_bytes() == b"mine"


@pytest.mark.parametrize("name", ["holiday.jpg", "data/images/00001.jpg"])
def test_check_datas_picture_does_not_replace_a_photo(few, name):
    shutil.copytree(few, "data")
    shutil.copy("data/images/00000.jpg", "holiday.jpg")
    before = Path(name).read_bytes()
    with pytest.raises(SystemExit, match=Path(name).name):
        run_command("check_data", TINY, "--data", "data", "--out", name)
    assert Path(name).read_bytes() == before


def test_check_datas_picture_replaces_an_earlier_one(few, shapes):
    pictures = set()
    for data in (few, shapes):
        run_command("check_data", TINY, "--data", data, "--out", "samples.jpg")
        pictures.add(Path("samples.jpg").read_bytes())
    assert len(pictures) == 2


def test_scores_do_not_replace_a_users_file(finished, few):
    Path("mine").mkdir()
    Path("mine/metrics.json").write_text('{"mine": 1}')
    with pytest.raises(UserError, match=r"metrics\.json"):
        evaluate(finished.best, data=few, work_dir="mine")
    assert json.loads(Path("mine/metrics.json").read_text()) == dict(mine=1)


@pytest.mark.parametrize("config", [[], [TINY], [f"copied/{SAVED}"]])
def test_testing_in_a_runs_directory_changes_none_of_its_files(copied, shapes, config):
    before = {p: data for p, data in contents(copied).items() if not p.name.startswith(".")}
    before.pop(copied / "metrics.json", None)
    run_command("test", *config, copied / "best.pth", "--data", shapes, "--work-dir", copied)
    assert copied / SAVED in before and before.items() <= contents(copied).items()


def strings_in(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from strings_in(item)
    elif isinstance(value, str):
        yield value


def test_best_holds_one_set_of_weights_and_no_local_path(finished, few, tmp_path):
    """Of a run that has many to leak: its config, data, held-out images and first weights."""
    private = tmp_path / "private"
    data = shutil.copytree(few, private / "data")
    (data / "annotations/instances_val.json").unlink()
    config, start = own_config("", name="private/own.py"), shutil.copy(finished.best, private)
    run = train_briefly(data, "private/run", config, cfg_options=dict(load_from=Path(start)))
    best = torch.load(run.best, weights_only=True)
    places = ("private", str(tmp_path.parent), str(ROOT))
    assert [text for text in strings_in(best) if any(place in text for place in places)] == []
    weights = sum(values.nbytes for values in best["state_dict"].values())
    assert run.best.stat().st_size < 1.2 * weights
    shutil.rmtree(data)
    assert len(Inferencer(run.best, min_score=0)(few / "images/00000.jpg")[0].detections)


def test_the_saved_config_tests_on_the_runs_data(trained):
    score = read_checkpoint(trained / "best.pth")["meta"]["score"]
    metrics = evaluate(trained / "best.pth", config=trained / "reppoints_tiny_as_run.py").metrics
    assert metrics["coco/bbox_mAP"] == score > 0


def test_the_saved_config_tests_on_the_held_out_images(shapes):
    data = shutil.copytree(shapes, Path("data"))
    (data / "annotations/instances_val.json").unlink()
    run = train_briefly(data, "run")
    evaluate(run.best, config=run.work_dir / SAVED, show_dir="shown")
    held_out = (run.work_dir / "held_out.txt").read_text().split()
    assert sorted(path.name for path in Path("shown").glob("*.jpg")) == held_out != []


def test_mmengines_runner_repeats_the_run_from_the_saved_config(finished, tmp_path):
    cfg = Config.fromfile(finished.work_dir / SAVED, format_python_code=False)
    cfg.work_dir, before = str(tmp_path / "again"), contents(finished.work_dir)
    runner = Runner.from_cfg(cfg)
    runner.train()
    if not torch.cuda.is_available():  # which the Runner would choose
        assert_same_weights(tmp_path / "again/epoch_2.pth", finished.work_dir / "epoch_2.pth")
    assert runner.test().keys() == finished.metrics.keys()
    assert (tmp_path / "again/best.pth").exists() and contents(finished.work_dir) == before
