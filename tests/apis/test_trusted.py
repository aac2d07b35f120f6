import sys

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS

from mmdet_points import Inferencer, load_detector
from mmdet_points.apis.loading import import_modules
from mmdet_points.apis.trusted import trusted
from mmdet_points.datasets.synthetic import draw_scene
from mmdet_points.errors import UserError
from tests.apis.helpers import with_config
from tests.helpers import CONFIGS, load_config, run_python

OWN_MODULE = """
from mmdet.registry import MODELS

@MODELS.register_module()
class OwnHead(MODELS.get("FastCenterNetHead")):
    pass
"""


def test_every_shipped_config_passes():
    for name in CONFIGS:
        cfg = load_config(name).to_dict()
        pipeline = cfg["test_dataloader"]["dataset"]["pipeline"]
        for part in (pipeline, cfg.get("tta_model"), cfg.get("tta_pipeline")):
            assert trusted(part, name) == part
        assert trusted(cfg["model"], name).keys() == cfg["model"].keys()


@pytest.mark.parametrize(
    "node",
    [
        dict(test_cfg=dict(nms=dict(type="print(1)"))),
        dict(module=dict(bbox_head=dict(test_cfg=dict(nms=dict(type="ReLU"))))),
        dict(type="PointTTAModel", test_cfg=[("nms", [("type", "print(1)")])]),
        dict(type="ResNet", plugins=[dict(cfg=dict(type="builtins.print"))]),
        dict(type="ResNet", _scope_="this"),
        dict(type="mmdet.apis.init_detector"),
        dict(type=["ResNet"]),
        dict(type="RandomResize", resize_type="builtins.print"),
        dict(type="TestTimeAug", transforms=[[dict(type="builtins.print")]]),
        dict(loss={("type", "builtins.print")}),
        {"': print(1), '": 1},
    ],
    ids=str,
)
def test_nothing_that_could_name_code_passes(node):
    with pytest.raises(UserError, match=r"a\.pth"):
        trusted(node, "a.pth")


def test_nothing_that_names_a_file_or_a_server_is_left():
    node = dict(
        rfp_backbone=dict(type="ResNet", pretrained="a", init_cfg=dict(type="Pretrained")),
        steps=[dict(type="LoadImageFromFile", backend_args=dict(backend="lmdb", db_path="a"))],
    )
    assert trusted(node, "a.pth") == dict(
        rfp_backbone=dict(type="ResNet", pretrained=None, init_cfg=None),
        steps=[dict(type="LoadImageFromFile", backend_args=None)],
    )


def test_the_pipeline_that_inference_detector_would_build_is_vetted(checkpoint, tmp_path):
    step = {"test_dataloader.dataset.pipeline.1": dict(type="builtins.dict")}
    with pytest.raises(UserError, match="not registered"):
        load_detector(with_config(checkpoint, tmp_path / "a.pth", step))


@pytest.mark.parametrize("name", ["own_parts", "own_parts.py", "{folder}/own_parts.py"])
def test_a_users_own_head_needs_an_explicit_import(name, checkpoint, tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(OWN_MODULE)
    changes = {"model.bbox_head.type": "OwnHead", "custom_imports": dict(imports=["own_parts"])}
    own = with_config(checkpoint, tmp_path / "own.pth", changes)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder not in ("", ".")])
    search_path = list(sys.path)
    try:
        with pytest.raises(UserError, match=r"'OwnHead'.*`imports`"):
            Inferencer(own)
        assert "own_parts" not in sys.modules
        inferencer = Inferencer(own, "cpu", min_score=0, imports=[name.format(folder=tmp_path)])
        import_modules(["own_parts", "own_parts.py"])  # Neither registers it a second time.
    finally:
        sys.modules.pop("own_parts", None)
        MODELS.module_dict.pop("OwnHead", None)
    expected = Inferencer(checkpoint, "cpu", min_score=0)(draw_scene(0))[0].records()
    assert inferencer(draw_scene(0))[0].records() == expected and sys.path == search_path


@pytest.mark.parametrize("name", ["absent_module", "absent.py", "broken.py"])
def test_an_import_that_fails_says_why(name, tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("1 / 0")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=rf"{name} cannot be imported: \w+Error"):
        import_modules(name)
    assert "broken" not in sys.modules


FRESH_PROCESS = """
import sys, cv2, torch
from mmdet_points import load_detector
from mmdet.apis import inference_detector
from mmengine.registry import DefaultScope

checkpoint, path, out = sys.argv[1:]
model, array = load_detector(checkpoint), cv2.imread(path, cv2.IMREAD_UNCHANGED)
torch.save([inference_detector(model, i).pred_instances.scores for i in (path, array, path)], out)
assert DefaultScope.get_current_instance() is None
"""


def test_inference_detector_in_a_fresh_process_on_12_bits(checkpoint, tmp_path):
    deep = with_config(checkpoint, tmp_path / "deep.pth", dict(bit_depth=12))
    dark = cv2.cvtColor(draw_scene(0), cv2.COLOR_BGR2GRAY) // 4  # By itself, it would seem 10-bit.
    cv2.imwrite(str(tmp_path / "a.png"), dark.astype(np.uint16) << 4)
    run_python("-c", FRESH_PROCESS, deep, tmp_path / "a.png", tmp_path / "scores.pth")
    predictions = Inferencer(deep, "cpu", min_score=0)([dark, tmp_path / "a.png"])
    expected, *others = (prediction.detections.scores[:20] for prediction in predictions)
    for scores in (*others, *torch.load(tmp_path / "scores.pth")):
        torch.testing.assert_close(scores[:20], expected, rtol=0, atol=1e-5)
