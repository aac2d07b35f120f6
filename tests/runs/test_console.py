"""What people read."""

import ast
import re
import subprocess
from importlib import import_module

import pytest

from mmdet_points import train
from mmdet_points.datasets.synthetic import CLASSES
from mmdet_points.errors import UserError
from tests.helpers import ROOT, run_command, run_python
from tests.runs.small import TINY, log_of, train_briefly

FLAG = re.compile(r"(?<![\w-])--[a-z3][\w-]+")


def test_a_one_epoch_run_prints_a_screenful_and_its_log_keeps_the_rest(few):
    flags = "--data", few, "--epochs", 1, "--work-dir", "run"
    merged = dict(capture_output=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    printed = run_python("-m", "mmdet_points", "train", TINY, *flags, **merged)
    assert len(printed.splitlines()) <= 60 and not re.search("[\r\x1b]", printed)
    for expected in (str(few), "4 images", "run/best.pth", "predict"):
        assert expected in printed
    for name in CLASSES:  # a row of the table
        assert re.search(rf"^\W*{name}\W+\d", printed, re.MULTILINE)
    log = log_of("run")
    for expected in ("System environment", "FastCenterNetHead", "Epoch(train)", "Epoch(val)"):
        assert expected in log and expected not in printed
    assert "4 images" in log and "num_classes: 80 -> 4" in log


def test_without_a_terminal_each_validation_gets_one_line(few, capfd):
    lengths = []
    for epochs in (2, 5):
        options = {"train_cfg.val_interval": 1}
        train_briefly(few, f"run{epochs}", epochs=epochs, size=64, cfg_options=options)
        lengths.append(len("".join(capfd.readouterr()).splitlines()))
    assert lengths[1] - lengths[0] == 3


def test_a_quiet_run_prints_nothing_and_still_logs(few, capfd):
    train_briefly(few, "run", size=64, verbose=False)
    run = train_briefly(few, "run", resume=True, epochs=2, verbose=False)
    assert capfd.readouterr().out == "" and "Epoch(train)" in log_of(run.work_dir)


def test_one_mistake_names_the_keyword_in_python_and_the_flag_in_a_command(finished, few):
    with pytest.raises(UserError, match=r"`resume.*`work_dir`"):
        train(config=TINY, data=few, work_dir=finished.work_dir)
    with pytest.raises(SystemExit, match=r"--resume.*--work-dir"):
        run_command("train", TINY, "--data", few, "--work-dir", finished.work_dir)


def test_no_string_in_the_library_names_a_flag():
    package = ROOT / "mmdet_points"
    named = [
        f"{path.relative_to(package)}:{node.lineno} {flag}"
        for path in package.rglob("*.py")
        if path.relative_to(package).parts[0] not in ("cli", "checks", ".mim")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in FLAG.findall(node.value)
    ]
    assert named == []


def test_the_console_script_runs_the_commands(tmp_path, monkeypatch):
    entry = re.search(
        r'^\[project\.scripts\]\n+"?mmdet-points"? = "([\w.]+):(\w+)"',
        (ROOT / "pyproject.toml").read_text(),
        re.MULTILINE,
    )
    monkeypatch.setattr("sys.argv", ["mmdet-points", "make_data", "d", "--train=1", "--val=1"])
    assert getattr(import_module(entry[1]), entry[2])() in (None, 0)  # the exit status
    assert len(list(tmp_path.glob("d/images/*.jpg"))) == 2


def test_a_launcher_without_its_processes_gets_a_message(few, monkeypatch):
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(SystemExit, match=r"error: .*launcher"):
        run_command("train", TINY, "--data", few, "--launcher", "pytorch")
