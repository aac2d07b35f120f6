import json
import os
import shutil
import sys
from importlib.util import find_spec

import pytest

from tests.helpers import CONFIGS, ROOT, run_python


@pytest.mark.skipif(find_spec("mim") is None, reason="needs openmim")
def test_mim_trains_and_tests_from_a_wheel_outside_the_checkout(shapes, tmp_path):
    source, site, elsewhere = (tmp_path / name for name in ("source", "site", "elsewhere"))
    generated = shutil.ignore_patterns(".venv*", ".git", "build", "data", "work_dirs", "*.egg-info")
    shutil.copytree(ROOT, source, symlinks=True, ignore=generated)
    run_python("-m", "pip", "install", "--no-deps", "--target", site, source)
    shipped = site / "mmdet_points" / ".mim" / "configs"
    assert sorted(path.name for path in shipped.glob("*.py")) == CONFIGS

    elsewhere.mkdir()
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    options = dict(cwd=elsewhere, env=dict(os.environ, PYTHONPATH=str(site), PATH=path))
    common = ("mmdet_points", "configs/reppoints_tiny.py", "--data", shapes, "--work-dir", "run")
    output = run_python("-m", "mim", "train", *common, "--epochs", 1, **options)
    assert str(shipped) in output
    flags = ("--checkpoint", "run/best.pth", "--eval", "bbox")
    run_python("-m", "mim", "test", *common, *flags, **options)
    assert "coco/bbox_mAP" in json.loads((elsewhere / "run" / "metrics.json").read_text())
    inputs = ("run/best.pth", shapes / "images/00000.jpg", "--out-dir", "out")
    run_python("-m", "mim", "run", "mmdet_points", "predict", *inputs, **options)
    assert (elsewhere / "out" / "00000.jpg").exists()
    run_python("-m", "mim", "search", "mmdet_points", "--json", "models.json", **options)
    models = json.loads((elsewhere / "models.json").read_text())
    assert sorted(models["config"].values()) == [f"configs/{name}" for name in CONFIGS]


def test_the_help_that_mim_asks_for_does_not_import_torch():
    script = ROOT / "mmdet_points" / ".mim" / "tools" / "train.py"
    output = run_python("-S", script, "-h")  # without site-packages
    assert "--data" in output and "--gpus" not in output
