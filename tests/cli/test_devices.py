import json

import pytest
import torch
from mmengine.logging import MMLogger

from mmdet_points import Inferencer
from mmdet_points.checks import plan
from mmdet_points.checks.models import ModelCheck
from mmdet_points.stack import devices
from tests.helpers import assert_threads_get_their_own, build_model, load_config, run_command


@pytest.fixture(autouse=True)
def log_level_kept():
    """`check_device` silences mmengine's logger for the rest of its process."""
    logger = MMLogger.get_current_instance()
    level = logger.level
    yield
    logger.setLevel(level)


@pytest.mark.parametrize("has_bf16", [False, True])
def test_a_cpu_trains_in_bf16_only_if_it_has_it_and_never_predicts_so(has_bf16, monkeypatch):
    monkeypatch.setattr(devices, "cpu_computes_in_bf16", lambda: has_bf16)
    model = build_model(load_config("centernet_tiny.py", **{"model.precision": "auto"}))
    assert model.train().compute_dtype == (torch.bfloat16 if has_bf16 else torch.float32)
    assert model.eval().compute_dtype == torch.float32


def test_apples_gpu_is_not_used_unasked(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    run_command("train", "centernet_tiny", "--data", shapes, "--work-dir", tmp_path, "--epochs", 1)
    assert (tmp_path / "best.pth").exists()


@pytest.mark.parametrize("name", ["cuda:99", "99", "gpu"])
def test_a_device_that_is_not_there_is_named(name, shapes):
    with pytest.raises(SystemExit, match=f"The device {name} cannot be used"):
        run_command("train", "centernet_tiny", "--data", shapes, "--device", name)


def test_threads_that_share_an_inferencer_get_their_own_detections(small_checkpoint):
    assert_threads_get_their_own(Inferencer(small_checkpoint, "cpu", min_score=0))


def test_check_device_covers_each_method(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plan, "_SMALL_BATCH", (2, 128, 128))
    run_command("check_device", "--quick", "--device", "cpu", "--out", "report.json")
    rows, printed = (
        json.loads((tmp_path / "report.json").read_text())["findings"],
        capsys.readouterr(),
    )
    assert {row["outcome"] for row in rows} == {"ok"}
    for method in ("reppoints", "lsnet", "centernet", "triplets", "matrixnet"):
        run, step, prediction = (row for row in rows if row["subject"].startswith(method))
        assert run["check"] == "train, resume, predict" and run["subject"] in printed.out
        assert min(step["floor_ms"], step["plain_ms"], prediction["floor_ms"]) > 0
    assert len(printed.out.splitlines()) < len(rows) + 10
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["report.json"]


def test_a_check_that_crashes_is_a_row_and_the_others_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "TINY", ["centernet_tiny"])
    monkeypatch.setattr(ModelCheck, "steps", lambda _: 1 / 0)
    with pytest.raises(SystemExit, match="1 of the"):
        run_command("check_device", "--quick", "--device", "cpu", "--out", tmp_path / "report.json")
    *_, step, prediction = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert "ZeroDivisionError" in step["note"] and prediction["outcome"] == "ok"
