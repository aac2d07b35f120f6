"""Runs that commit cdebe81 wrote, with `remake.py`, predict, resume and test as they did."""

import hashlib
import json
import pickle
import tarfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from mmengine.config import Config

from mmdet_points import Inferencer
from mmdet_points.engine.checkpoint_format import KEY, read_checkpoint
from tests.helpers import run_command

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
STEPS_AN_EPOCH = 16 // 8
SCORED_PIXELS = ("153f1e316ba4", "00f4a3b8838d")  # digests of the two generated sets


class Released(NamedTuple):
    name: str
    work_dir: Path
    data: Path
    options: list
    metrics: dict
    test_scores: list
    detections: list

    @property
    def best(self):
        return self.work_dir / "best.pth"

    @property
    def saved_config(self):
        return self.work_dir / f"{self.name}_as_run.py"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def run(request, shapes, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, work_dir = request.param.name.partition(".")[0], tmp_path / "run"
    work_dir.mkdir()
    with tarfile.open(request.param) as archive:
        for member in archive:
            (work_dir / member.name).write_bytes(archive.extractfile(member).read())
    expected = json.loads((work_dir / "expected.json").read_text())
    return Released(name, work_dir, scenes if "_3d" in name else shapes, **expected)


def is_same(found, expected):
    """Within a fiftieth of a pixel, and the rounding of a written score."""
    return (found.keys(), found["class"]) == (expected.keys(), expected["class"]) and all(
        np.allclose(found[field], expected[field], rtol=0, atol=2e-4 if field == "score" else 0.02)
        for field in expected.keys() - {"class"}
    )


def test_it_predicts_the_same(run):
    calib = run.work_dir / "calib.txt" if "_3d" in run.name else None
    (prediction,) = Inferencer(run.best, "cpu", min_score=0)(run.work_dir / "image.jpg", calib)
    found = prediction.records()
    assert len(run.detections) >= 5
    scores = [[record["score"] for record in records] for records in (found[:20], run.detections)]
    assert scores[0] == pytest.approx(scores[1], abs=2e-4)
    for expected in run.detections:  # nearly tied ones may swap places
        assert any(is_same(record, expected) for record in found), expected


def test_it_resumes_with_the_options_of_its_first_command(run):
    run_command("train", run.name, "--work-dir", run.work_dir, "--resume", "--data", run.data)
    before, after = (read_checkpoint(run.work_dir / f"epoch_{n}.pth") for n in (12, 13))
    assert max(run.work_dir.glob("epoch_*.pth")).name == "epoch_13.pth"
    assert after["meta"]["iter"] == 13 * STEPS_AN_EPOCH
    assert max(state["step"] for state in after["optimizer"]["state"].values()) == 26
    group, earlier = (c["optimizer"]["param_groups"][0] for c in (after, before))
    assert group["initial_lr"] == earlier["initial_lr"] and group["lr"] < earlier["lr"]
    config = after[KEY]["config"]
    assert config["optim_wrapper"]["optimizer"]["weight_decay"] == 0.02
    assert (config["randomness"]["seed"], config["train_cfg"]["val_interval"]) == (0, 6)
    assert config["model"]["precision"] == "fp32"
    old, new = before["state_dict"], after["state_dict"]
    assert old.keys() == new.keys()
    # Two steps at the end of a decay move the weights, but little.
    assert 0 < max((new[n] - old[n]).abs().max() for n in old if n.endswith("weight")) < 1e-3


@pytest.mark.parametrize("config", ["shipped", "saved", "none"])
def test_it_tests_the_same(run, config):
    words = dict(
        shipped=[run.name, run.best, "--cfg-options", *run.options],
        saved=[run.saved_config, run.best],
        none=[run.best],
    )
    flags = "--data", run.data, "--precision", "fp32", "--work-dir", "test", "--out", "out.pkl"
    run_command("test", *words[config], *flags)
    images = sorted([*run.data.rglob("*.jpg"), *run.data.rglob("*.png")])
    pixels = b"".join(cv2.imread(str(path)).tobytes() for path in images)
    if hashlib.sha256(pixels).hexdigest()[:12] not in SCORED_PIXELS:
        pytest.skip("this OpenCV draws other pixels than those that the release was scored on")
    assert json.loads(Path("test/metrics.json").read_text()) == pytest.approx(run.metrics, abs=2e-3)
    # So short a run has hardly any AP, so the scores of its detections say more.
    results = pickle.loads(Path("out.pkl").read_bytes())
    scores = [image["pred_instances"]["scores"][:5].tolist() for image in results]
    np.testing.assert_allclose(scores, run.test_scores, rtol=0, atol=1e-4)


def test_its_saved_config_trains_the_same_model_at_the_same_rate(run, tmp_path):
    flags = "--data", run.data, "--epochs", 1, "--work-dir", tmp_path / "again"
    run_command("train", run.saved_config, *flags)
    old, new = (read_checkpoint(path) for path in (run.best, tmp_path / "again/epoch_1.pth"))
    shapes = [{name: v.shape for name, v in c["state_dict"].items()} for c in (old, new)]
    assert shapes[0] == shapes[1] and new["meta"]["iter"] == STEPS_AN_EPOCH
    rate = Config.fromfile(run.saved_config).optim_wrapper.optimizer.lr
    assert new["optimizer"]["param_groups"][0]["initial_lr"] == rate
