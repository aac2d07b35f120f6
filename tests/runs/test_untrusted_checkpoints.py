"""No text from a checkpoint is evaluated. Each payload here would only make a folder."""

import contextlib
import shutil
import sys
from pathlib import Path

import pytest

from mmdet_points import evaluate
from mmdet_points.engine.checkpoint_format import KEY
from mmdet_points.errors import UserError
from tests.runs.small import RETINANET, edit_checkpoint, train_briefly

MARKER = Path("marker")
# It has no name before a dot or a bracket, which a pattern once looked for.
EXPRESSION = '[vars][0]([__import__][0]("os"))["mkdir"]("marker")'
PAYLOADS = dict(
    evaluated_by_mmcv=("model.test_cfg.nms.type", EXPRESSION),
    within_a_dict=("model.test_cfg.nms", dict(type=EXPRESSION, iou_threshold=0.5)),
    called_by_mmengine=("default_hooks.own", dict(type="os.mkdir", path="marker")),
    imported_by_mmengine=("default_hooks.own", dict(type="makes_marker.Hook")),
)


@pytest.fixture(scope="module")
def retinanet(few, tmp_path_factory):
    """A folder with a config of MMDetection's, whose NMS is mmcv's, and its run."""
    folder = tmp_path_factory.mktemp("retinanet")
    (folder / "retinanet.py").write_text(RETINANET)
    train_briefly(few, folder / "run", folder / "retinanet.py")
    return folder


@pytest.fixture(autouse=True)
def own_copy(retinanet, tmp_path, monkeypatch):
    shutil.copytree(retinanet, tmp_path, dirs_exist_ok=True)
    (tmp_path / "makes_marker.py").write_text("import os\nos.mkdir('marker')\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("makes_marker", None)


def resume(**keywords):
    return train_briefly(None, "run", "retinanet.py", resume=True, epochs=2, **keywords)


def in_config(content, key, value):
    *parents, name = key.split(".")
    node = content[KEY]["config"]
    for parent in parents:
        node = node.setdefault(parent, {})
    node[name] = value


def in_request(content, key, value):
    content[KEY]["request"]["cfg_options"][key] = value


def in_released_text(content, key, value):
    """Commit cdebe81 kept the options as they were typed."""
    command = dict(content[KEY].pop("request"), cfg_options=[f"{key}={value}"])
    content[KEY]["config"]["command"] = command


def in_released_text_and_config(content, key, value):
    in_released_text(content, key, value)
    in_config(content, key, value)


@pytest.mark.parametrize("payload", PAYLOADS)
def test_each_payload_works_when_the_user_gives_it(payload):
    with contextlib.suppress(Exception):  # what it returns is of no use to the run
        resume(cfg_options=dict([PAYLOADS[payload]]))
    assert MARKER.exists()


@pytest.mark.parametrize("payload", PAYLOADS)
@pytest.mark.parametrize("plant", [in_request, in_released_text_and_config])
def test_resuming_refuses_a_remembered_option_that_is_code(plant, payload):
    edit_checkpoint("run/epoch_1.pth", lambda content: plant(content, *PAYLOADS[payload]))
    with pytest.raises(UserError, match="pass it again"):
        resume()
    assert not MARKER.exists()


@pytest.mark.parametrize(
    ("plant", "payload"),
    [*((in_config, payload) for payload in PAYLOADS), (in_released_text, "evaluated_by_mmcv")],
)
def test_resuming_reads_no_other_text(plant, payload):
    def edit(content):
        plant(content, *PAYLOADS[payload])
        content["meta"].update(cfg=EXPRESSION, config=EXPRESSION)  # which mmengine would execute

    edit_checkpoint("run/epoch_1.pth", edit)
    resume()
    assert Path("run/epoch_2.pth").exists() and not MARKER.exists()


@pytest.mark.parametrize("config", [None, "centernet_tiny"])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        *PAYLOADS.values(),
        ("custom_imports", dict(imports=["makes_marker"])),
        ("default_scope", "makes_marker"),
        ("model.neck", dict(type="os.mkdir", path="marker")),
        ("test_evaluator", dict(type="os.mkdir", path="marker")),
        ("test_dataloader.collate_fn", dict(type="makes_marker.collate")),
        ("work_dir", "marker"),
    ],
)
def test_testing_runs_nothing_from_the_stored_config(finished, few, config, key, value):
    path = shutil.copy(finished.best, "edited.pth")
    edit_checkpoint(path, lambda content: in_config(content, key, value))
    with contextlib.suppress(UserError):  # it may refuse the entry, or leave it out
        assert evaluate(path, config, data=few, device="cpu").metrics == finished.metrics
    assert not MARKER.exists()


def test_testing_an_mmdetection_model_without_a_config_evaluates_nothing(few):
    edit_checkpoint("run/best.pth", lambda c: in_config(c, *PAYLOADS["evaluated_by_mmcv"]))
    with pytest.raises(UserError):
        evaluate("run/best.pth", data=few)
    assert not MARKER.exists()
