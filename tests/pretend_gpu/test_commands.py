"""The real commands, with their default flags, on GPUs old and new."""

import contextlib
import json

import pytest
import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook

from mmdet_points import load_detector
from mmdet_points.checks import plan
from mmdet_points.engine.checkpoint_format import read_checkpoint
from mmdet_points.engine.fast_step import SIGHTINGS
from tests.helpers import CONFIGS, ROOT, TINY_CONFIGS, logged, run_command
from tests.pretend_gpu import kernels, on_a_pretend_gpu

NO_WORKERS = [f"{loop}_dataloader.num_workers=0" for loop in ("train", "val", "test")]


@contextlib.contextmanager
def watched_steps(card, stop_after=None, falls_back=False):
    """Each training step's captures, replays and waits. The hook is named as `WATCH` does it."""
    steps = []

    @HOOKS.register_module(force=True)
    class WatchHook(Hook):
        priority = "HIGHEST"  # before the losses are fetched to be printed

        def before_train_iter(self, runner, *_, **__):
            if len(steps) == stop_after:
                raise KeyboardInterrupt
            self.counts, self.waits = card.counts.copy(), len(card.waits)

        def after_train_iter(self, runner, *_, **__):
            counts = card.counts - self.counts
            steps.append((counts["captures"], counts["replays"], card.waits[self.waits :]))

    with logged() as lines:
        yield steps
    assert falls_back or not [line for line in lines if line.startswith("Not ")]


WATCH = "default_hooks.watch.type=WatchHook"


def assert_replayed_without_waits(steps):
    """Only the first step, which tries the kernels, and those that capture may wait."""
    assert [waits for captures, _, waits in steps[1:] if not captures and waits] == []
    assert (0, 1, []) in steps


def train_resume_test_and_predict(card, config, data, images, work_dir, steps, *options):
    """An epoch has this many steps."""
    common = config, "--data", data, "--work-dir", work_dir, "--cfg-options", *options
    train = "train", *common, WATCH, "randomness.seed=0", "--epochs", 2
    with watched_steps(card, stop_after=steps + 1) as first, pytest.raises(SystemExit, match="130"):
        run_command(*train)
    with watched_steps(card) as resumed:
        run_command(*train, "--resume")
    assert len(resumed) == steps
    for run in (first, resumed):
        assert_replayed_without_waits(run)
    assert read_checkpoint(work_dir / "epoch_2.pth")["meta"]["iter"] == 2 * steps

    with watched_steps(card):
        run_command("test", *common, "--checkpoint", work_dir / "best.pth")
        assert json.loads((work_dir / "metrics.json").read_text())
        replays, out_dir = card.counts["replays"], work_dir / "predicted"
        calib = ("--calib", data / "training/calib") if "_3d" in config else ()
        flags = "--out-dir", out_dir, "--batch-size", 1, *calib
        run_command("predict", work_dir / "best.pth", *images, *flags)
    assert card.counts["replays"] > replays
    assert len(json.loads((out_dir / "predictions.json").read_text())["predictions"]) == len(images)


@pytest.mark.parametrize("card", [75, 86], indirect=True)
@pytest.mark.parametrize("config", TINY_CONFIGS)
@on_a_pretend_gpu
def test_a_tiny_config_is_replayed_and_never_waits(card, config, shapes, scenes, tmp_path):
    data, steps = scenes if "_3d" in config else shapes, SIGHTINGS + 1
    images = sorted(data.glob("training/image_2/*" if "_3d" in config else "images/*"))[:9]
    few = f"train_dataloader.dataset.indices={steps}", "val_dataloader.dataset.indices=1"
    options = "train_dataloader.batch_size=1", *few, *NO_WORKERS
    if not config.startswith(("centernet", "triplets", "matrixnet")):  # the same shape every time
        options += ("train_dataloader.dataset.pipeline.2.ratio_range=(0.5,0.5)",)
    train_resume_test_and_predict(card, config, data, images, tmp_path, steps, *options)


@on_a_pretend_gpu
def test_a_long_run_replays_its_compiled_step(card, shapes, tmp_path, monkeypatch):
    """The compiler cannot trace this GPU's tensors, so it is left out. Other tests cover it."""
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    flags = "--data", shapes, "--work-dir", tmp_path, "--epochs", 2, "--batch-size", 2
    options = "custom_hooks.0.payback_steps=2", "train_dataloader.num_workers=1", WATCH
    with watched_steps(card) as steps, logged() as lines:
        run_command("train", "centernet_tiny", *flags, "--cfg-options", *options)
    assert lines.count("Compiling the step for 2 x 192 x 256.") == 1
    assert steps[-4:] == [(0, 1, [])] * 4


@on_a_pretend_gpu
def test_a_run_can_stay_on_the_cpu(card, shapes, tmp_path):
    common = "reppoints_tiny", "--data", shapes, "--work-dir", tmp_path, "--device", "cpu"
    run_command("train", *common, "--epochs", 1)
    run_command("test", *common, "--checkpoint", tmp_path / "best.pth")
    assert not card.counts["convolution"] and (tmp_path / "metrics.json").exists()


@on_a_pretend_gpu
def test_no_compile_replays_nothing(card, shapes, tmp_path):
    flags = "--data", shapes, "--work-dir", tmp_path, "--epochs", 1, "--no-compile"
    run_command("train", "centernet_tiny", *flags)
    assert card.counts["convolution"] and not card.counts["captures"]
    assert load_detector(tmp_path / "best.pth").cuda_graphs  # that was a matter of the run


@pytest.mark.exhaustive
@pytest.mark.parametrize("card", [75, 86], indirect=True)
@on_a_pretend_gpu
def test_the_main_command_on_blood_cells(card, bccd, tmp_path):
    images, steps = sorted(bccd.glob("images/*"))[:9], SIGHTINGS + 2
    few = f"train_dataloader.dataset.indices={2 * steps}", "val_dataloader.dataset.indices=2"
    options = *few, "test_dataloader.dataset.indices=2"
    train_resume_test_and_predict(
        card, "reppoints_r50_fpn", bccd, images, tmp_path, steps, *options
    )


# Those that need the most memory for a batch, for an image, and for their weights.
DEMANDING = ("lsnet_pose_r50_fpn.py", "centernet_3d_dla34_projected.py", "centernet_hg104.py")
WITHOUT_VALUES = dict(gibibytes=7, values=False)  # the driver and the screen take the rest of 8


@pytest.mark.parametrize("card", [WITHOUT_VALUES], indirect=True, ids=["8 GB"])
@pytest.mark.parametrize(
    "config",
    [pytest.param(n, marks=() if n in DEMANDING else pytest.mark.exhaustive) for n in CONFIGS],
)
@on_a_pretend_gpu
def test_every_config_starts_on_a_small_card(card, config, wide_shapes, scenes, tmp_path):
    data = scenes if "_3d" in config else wide_shapes
    command = "train", config, "--data", data, "--work-dir", tmp_path, "--cfg-options", WATCH
    offline = "model.backbone.init_cfg=None", "randomness.seed=0", *NO_WORKERS
    with (
        watched_steps(card, stop_after=SIGHTINGS + 1, falls_back=True) as steps,
        pytest.raises(SystemExit, match="130"),
    ):
        run_command(*command, *offline)
    assert len(steps) == SIGHTINGS + 1
    print(f"{config} peaks at {card.peak / 2**30:.1f} GiB")


@pytest.mark.parametrize("card", [dict(gibibytes=0.03)], indirect=True)
@pytest.mark.parametrize("way", ["default", "flag", "option", "file", "too small"])
@on_a_pretend_gpu
def test_only_a_batch_size_that_is_not_the_users_is_split(card, way, shapes, tmp_path):
    own = tmp_path / "own.py"
    own.write_text(
        f"_base_ = {str(ROOT / 'configs/centernet_tiny.py')!r}\n"
        "train_dataloader = dict(batch_size=4)"
    )
    extra = dict(flag=["--batch-size", 4], option=["train_dataloader.batch_size=4"]).get(way, [])
    command = (
        *("train", own if way == "file" else "centernet_tiny", "--data", shapes, "--epochs", 1),
        *("--work-dir", tmp_path / "run", "--cfg-options", *NO_WORKERS, *extra),
    )
    if way == "default":
        with logged() as lines:
            run_command(*command)
        assert any("Each batch of 4 now runs" in line for line in lines)
        assert read_checkpoint(tmp_path / "run/epoch_1.pth")["meta"]["iter"] == 16 // 4
    elif way == "too small":
        card.memory //= 3
        with pytest.raises(SystemExit, match="even one image"):
            run_command(*command)
    else:
        with pytest.raises(SystemExit, match=r"^error: [^\n]*--batch-size[^\n]*$"):
            run_command(*command)


@on_a_pretend_gpu
def test_check_device_finds_a_kernel_that_is_wrong(card, tmp_path, monkeypatch):
    right = kernels.STAND_INS["draw_bumps"]
    monkeypatch.setitem(kernels.STAND_INS, "draw_bumps", lambda *args: right(*args) / 2)
    monkeypatch.setattr(plan, "TINY", ["centernet_tiny"])
    monkeypatch.setattr(plan, "_SMALL_BATCH", (2, 64, 64))
    with pytest.raises(SystemExit, match="1 of the 16 checks failed"):
        run_command("check_device", "--quick", "--out", tmp_path / "report.json")
    rows = json.loads((tmp_path / "report.json").read_text())["findings"]
    (wrong,) = (row for row in rows if row["outcome"] != "ok")
    assert (wrong["subject"], wrong["gap"]) == ("gaussian_targets", pytest.approx(0.5))
    for row in rows[-2:]:
        assert row["check"] in ("step, replayed", "prediction") and row["gap"] is not None
        assert all(row[name] > 0 for name in ("ms", "plain_ms", "floor_ms", "gibibytes"))
