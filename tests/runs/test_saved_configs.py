"""What a run saves is read again later: by the user, by a resume, and as a program."""

import math
import random
import shutil
from pathlib import Path

import pytest
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.runner import Runner

from mmdet_points import evaluate, load_detector
from mmdet_points.engine.checkpoint_format import KEY, read_checkpoint
from mmdet_points.errors import UserError
from mmdet_points.models.detectors import PointDetector
from mmdet_points.runs import prepared_for_training
from mmdet_points.stack.config_text import config_text
from tests.helpers import ROOT, run_command
from tests.runs.small import RETINANET, edit_checkpoint, log_of, own_config, train_briefly

PIECES = ("'", '"', "\\", "\n", "{{", "}}", "{{fileDirname}}", "{{$HOME:x}}", "猫", "a.b", "class")


def test_any_text_comes_back_from_a_saved_config_as_it_was():
    rng = random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=rng.randrange(5))) for _ in range(300)]
    values = dict(by_key={text: dict(text=[text]) for text in texts}, one=(1,), far=-math.inf)
    Path("saved.py").write_text(config_text(values), "utf-8")
    assert Config.fromfile("saved.py").to_dict() == values


def test_a_key_from_a_checkpoint_is_never_written_as_code(copied):
    def plant(content):
        content[KEY]["request"]["cfg_options"]["note"] = {"a':print('ran'),'b": {}}

    edit_checkpoint(copied / "epoch_2.pth", plant)
    with pytest.raises(UserError, match="could be read as code"):
        train_briefly(None, copied, resume=True, epochs=3)


@pytest.mark.parametrize(
    "text",
    [
        "test_dataloader = val_dataloader = _base_.val_dataloader\n"
        "val_dataloader.dataset.pipeline[1].long_side = (300, 300)",
        "val_dataloader = val_evaluator = val_cfg = None",
    ],
    ids=["own pipeline", "no validation"],
)
def test_a_size_holds_for_prediction_whatever_the_file_says(text, few):
    run = train_briefly(few, "run", own_config(text), size=64)
    steps = load_detector(run.best).cfg.test_dataloader.dataset.pipeline
    assert [tuple(step.long_side) for step in steps if hasattr(step, "long_side")] == [(64, 64)]


def test_mmdetections_config_is_tested_at_its_size_by_the_command_that_is_suggested(few, capsys):
    Path("retinanet.py").write_text(RETINANET)
    run_command("train", "retinanet.py", "--data", few, "--epochs", 1, "--size", 96)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 30 and not any("Average Precision" in line for line in lines)
    run_command(*lines[-1].partition("mmdet_points ")[2].split())
    assert len(list(Path("pictures").glob("*.jpg"))) == 2
    tested = evaluate("work_dirs/retinanet/1/best.pth", "retinanet.py", data=few).work_dir
    saved = Config.fromfile(tested / "retinanet_as_tested.py")
    assert saved.test_dataloader.dataset.pipeline[1].scale == (96, 96)


def test_the_users_settings_for_testing_stay(few):
    config = own_config("test_evaluator = dict(metric=['bbox'])")
    cfg = prepared_for_training(
        config, data=few, cfg_options={"test_dataloader.dataset.indices": 1}
    ).cfg
    assert (cfg.test_evaluator.metric, cfg.test_dataloader.dataset.indices) == (["bbox"], 1)
    assert cfg.test_evaluator.ann_file == cfg.val_evaluator.ann_file


def test_the_saved_config_of_a_test_repeats_it(trained, shapes):
    tested = evaluate(trained / "best.pth", "reppoints_tiny", data=shapes)
    runner = Runner.from_cfg(Config.fromfile(tested.work_dir / "reppoints_tiny_as_tested.py"))
    assert runner.test() == pytest.approx(tested.metrics) and tested.metrics["coco/bbox_mAP"] > 0


def test_a_saved_config_that_was_edited_is_not_written_over(copied):
    saved = copied / "centernet_tiny_as_run.py"
    saved.write_text(edited := f"# My notes.\n{saved.read_text()}")
    train_briefly(None, copied, saved, resume=True, epochs=3)
    assert saved.read_text() == edited


def test_a_copy_of_our_configs_is_adapted_as_they_are(few):
    shutil.copytree(ROOT / "configs", "mine")
    ours, copy = (
        prepared_for_training(config, data=few, cfg_options={"randomness.seed": 0}).cfg
        for config in ("centernet_tiny", "mine/centernet_tiny.py")
    )
    assert copy.to_dict() == ours.to_dict() and ours.train_cfg.val_interval > 1


def test_a_subclass_on_another_backbone_keeps_its_classes_weights_by_name(few):
    @MODELS.register_module(force=True)
    class OwnDetector(PointDetector): ...

    options = {"model.type": "OwnDetector", "model.backbone.init_cfg": None}
    keywords = dict(backbone="resnet10t", size=64)
    first = train_briefly(few, "first", cfg_options=options, **keywords)
    options |= {
        "load_from": first.best,
        "optim_wrapper.optimizer.lr": 0.0,
        "train_dataloader.dataset.metainfo.classes": ["star", "figure"],
    }
    second = train_briefly(few, "second", cfg_options=options, **keywords)
    old, new = (
        read_checkpoint(run.best)["state_dict"]["bbox_head.heatmap_head.2.weight"]
        for run in (first, second)
    )
    assert new.equal(old[[1, 0]]) and "keep their weights" in log_of("second")
