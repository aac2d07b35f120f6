import json

import cv2
import numpy as np
import pytest
import torch

from mmdet_points import Inferencer
from mmdet_points.apis.onnx_graph import WholePrediction
from mmdet_points.datasets.synthetic import draw_scene
from mmdet_points.engine.checkpoint_format import KEY, describe
from mmdet_points.ops import backend
from tests.helpers import CAMERA, TINY_CONFIGS, assert_close, build_model, load_config, run_command

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))


def untrained(name, path):
    """Its BatchNorms have seen a picture, so that its scores are far enough apart to compare."""
    changes = {"model.bbox_head.num_classes": 2, "model.test_cfg.score_thr": 0.0}
    cfg = load_config(name, **changes)
    if "matching_threshold" in cfg.model.test_cfg:  # untrained corners match nothing
        cfg.model.test_cfg.update(matching_threshold=9, max_disagreement=9)
    model = build_model(cfg).train()
    for module in model.modules():
        module.momentum = 1.0
    picture = torch.from_numpy(draw_scene(9)).permute(2, 0, 1)
    with torch.no_grad():
        model(model.data_preprocessor(dict(inputs=[picture]))["inputs"], mode="tensor")
    described = describe(cfg.to_dict(), dict(classes=["猫", "b"]))
    torch.save({"state_dict": model.state_dict(), KEY: described}, path)
    return path


@pytest.mark.parametrize("size", [(203, 77), (90, 400)])
@pytest.mark.parametrize("name", [name for name in TINY_CONFIGS if name.endswith("tiny.py")])
def test_what_is_exported_is_what_predicts(name, size, tmp_path, monkeypatch):
    """In PyTorch, on the paths that only an export takes."""
    inferencer = Inferencer(untrained(name, tmp_path / "a.pth"), "cpu", min_score=0)
    image = cv2.resize(draw_scene(0), size)
    (expected,) = inferencer(image, CAMERA.numpy())
    module = WholePrediction(inferencer.model, expected.sample.metainfo)
    pixels = inferencer.pipeline(dict(img=image, img_shape=size[::-1], ori_shape=size[::-1]))[
        "inputs"
    ][None].float()
    assert (
        module._resampled(torch.from_numpy(image).permute(2, 0, 1)[None].float()) - pixels
    ).abs().max() <= 1 + 5 * ("3d" in name and cv2.__version__ < "5")

    module._resampled = lambda _: pixels
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)
    monkeypatch.setattr(torch, "while_loop", plain_loop)
    assert backend.is_exporting()
    with torch.no_grad():
        actual, _ = module(torch.from_numpy(image)[None], CAMERA[None])
    count = len(expected.detections)
    assert actual["scores"].count_nonzero() == count
    assert_close(actual["scores"][0, :count], expected.detections.scores, 1e-3)
    for field, values in expected.detections[:1].items():
        assert_close(actual[field][0, :1], values, 1e-3, field)


def plain_loop(goes_on, body, state):
    while goes_on(*state):
        state = body(*state)
    return state


@pytest.mark.parametrize(
    "name", ["trained", "centernet_3d_tiny.py", "triplets_tiny.py", "matrixnet_corners_tiny.py"]
)
def test_the_file_is_standard_takes_any_batch_and_agrees(name, request, tmp_path, capsys):
    if name == "trained":
        checkpoint, size = request.getfixturevalue(name) / "best.pth", ()
    else:
        checkpoint, size = untrained(name, tmp_path / "a.pth"), ("--size", 320, 240)
    run_command("export", checkpoint, "--out", tmp_path / "a.onnx", *size)
    assert "320 x 240" in capsys.readouterr().out
    model = onnx.load(tmp_path / "a.onnx")
    assert {opset.domain for opset in model.opset_import} == {""} and not model.functions
    inferencer = Inferencer(checkpoint, "cpu", min_score=0)
    assert (
        json.loads(next(p.value for p in model.metadata_props if p.key == "classes"))
        == inferencer.meta["classes"]
    )

    image = draw_scene(7)
    inputs = dict(
        images=image[None], **(dict(cameras=CAMERA[None].numpy()) if "3d" in name else {})
    )
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    actual = dict(
        zip((out.name for out in session.get_outputs()), session.run(None, inputs), strict=True)
    )
    expected = inferencer(image, CAMERA.numpy())[0].detections
    assert set(actual) == set(expected.keys()) and len(expected) > 5
    assert np.abs(actual["bboxes"][0] - expected.bboxes[:5, None].numpy()).max(2).min(1).max() < 0.1


def test_a_graph_that_disagrees_is_not_written(trained, tmp_path, monkeypatch):
    from mmdet_points.apis import export

    def shifted(model, inputs):
        with torch.no_grad():
            found, _ = model(torch.from_numpy(inputs["images"]))
        return {name: values.numpy() + 9 * (name == "bboxes") for name, values in found.items()}

    monkeypatch.setattr(export, "_traced", lambda module, *_: module)
    monkeypatch.setattr(export, "_run", shifted)
    with pytest.raises(SystemExit, match="was not written"):
        run_command("export", trained / "best.pth", "--out", tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
