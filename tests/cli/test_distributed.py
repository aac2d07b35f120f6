import json
import shutil

import pytest
import torch

from benchmarks import rehearsal
from mmdet_points.engine.checkpoint_format import read_checkpoint
from tests.helpers import (
    TINY_CONFIGS,
    copy_with_edits,
    needs_current_torch,
    run_command,
    run_python,
)

RUN_EACH = """
import json, sys
from mmdet_points.cli import main
for command in json.loads(sys.argv[1]):
    main([*command, "--launcher", "pytorch"])
"""


@pytest.fixture
def on_two_processes(monkeypatch, tmp_path):
    """Runs the commands in one launch, since starting takes longer than they do."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc_per_node", 2)
    (tmp_path / "run_each.py").write_text(RUN_EACH)

    def run(*commands):
        words = [list(map(str, command)) for command in commands]
        run_python(*launcher, "run_each.py", json.dumps(words), cwd=tmp_path)

    return run


def test_a_rank_without_objects_does_not_stall_the_other(
    on_two_processes, shapes, scenes, tmp_path
):
    def keep_one_image_of_objects(content):
        chosen = next(a["image_id"] for a in content["annotations"] if "keypoints" in a)
        content["annotations"] = [a for a in content["annotations"] if a["image_id"] == chosen]

    coco = copy_with_edits(shapes, tmp_path / "coco", keep_one_image_of_objects, ["train"])
    kitti = shutil.copytree(scenes, tmp_path / "kitti")
    for labels in sorted(kitti.glob("training/label_2/*"))[1:16]:
        labels.write_text("")
    data = {name: kitti if "_3d" in name else coco for name in TINY_CONFIGS if "tiny.py" in name}
    on_two_processes(
        *[("train", name, "--data", data[name], "--epochs", 2, "--batch-size", 2) for name in data]
    )
    for name in data:
        (run,) = (tmp_path / "work_dirs" / name.removesuffix(".py")).iterdir()
        assert read_checkpoint(run / "epoch_2.pth")["meta"]["iter"] == 2 * 16 // (2 * 2), name
        assert (run / "best.pth").exists(), name


def test_two_processes_score_as_one_does(on_two_processes, trained, shapes, tmp_path):
    command = ("test", "reppoints_tiny.py", trained / "best.pth", "--data", shapes)
    run_command(*command, "--precision", "fp32", "--work-dir", tmp_path / "one")
    on_two_processes((*command, "--work-dir", tmp_path / "two"))  # five images: the shares differ
    one, two = (json.loads((tmp_path / n / "metrics.json").read_text()) for n in ("one", "two"))
    assert one["coco/bbox_mAP"] > 0
    assert two == pytest.approx(one, abs=1e-6)


@needs_current_torch
def test_the_traced_step_trains_as_the_eager_one_does(on_two_processes, shapes, tmp_path):
    """In two processes, with accumulation, a last short batch, validation and a resume."""

    def command(name, *options):
        return (
            *("train", "centernet_tiny", "--data", shapes, "--work-dir", name, "--batch-size", 3),
            *("--epochs", 8, "--cfg-options", "randomness.seed=0", "model.precision=fp32"),
            *("train_cfg.val_interval=4", "default_hooks.checkpoint.interval=4"),
            *("optim_wrapper.accumulative_counts=3", "optim_wrapper.optimizer.lr=1e-4"),
            # Adam would turn the rounding errors of vanishing gradients into whole steps.
            *("optim_wrapper.optimizer.eps=1.0", *options),
        )

    resumed = *command("resumed", *rehearsal.OPTIONS), "--resume", "traced/epoch_4.pth"
    on_two_processes(command("eager"), command("traced", *rehearsal.OPTIONS), resumed)
    middle = read_checkpoint(tmp_path / "eager/epoch_4.pth")["state_dict"]
    moves = {}
    for name in ("eager", "traced", "resumed"):
        last = read_checkpoint(tmp_path / name / "epoch_8.pth")["state_dict"]
        moves[name] = torch.cat([(last[n] - middle[n]).flatten() for n in last if "weight" in n])
        log = next((tmp_path / name).glob("*/*.log")).read_text()
        assert (
            ("Not compiling" in log) == ("Compiling the step for" not in log) == (name == "eager")
        )
    for name in ("traced", "resumed"):
        assert (moves[name] - moves["eager"]).norm() < 0.02 * moves["eager"].norm()
