import json

import cv2
import numpy as np
import pytest
import torch

from mmdet_points import Inferencer
from mmdet_points.apis import export_onnx
from mmdet_points.apis.onnx_graph import WholePrediction
from mmdet_points.datasets.synthetic import draw_scene
from mmdet_points.errors import UserError
from mmdet_points.ops import backend
from tests.apis.helpers import untrained
from tests.helpers import CAMERA, TINY_CONFIGS, assert_close, run_command

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))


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


def test_one_number_is_the_size_that_the_network_sees(checkpoint, tmp_path):
    assert "320 x 240" in export_onnx(checkpoint, tmp_path / "a.onnx", size=160)
    image = draw_scene(7)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    (scores,) = session.run(["scores"], dict(images=image[None]))
    small, usual = (
        Inferencer(checkpoint, "cpu", min_score=0, size=size)(image)[0].detections.scores[:20]
        for size in (160, None)
    )
    gaps = [np.abs(scores[0, :20] - expected.numpy()).max() for expected in (small, usual)]
    assert gaps[0] < min(0.01, gaps[1] / 3)


def test_refusals_come_before_any_work(tmp_path):
    (tmp_path / "mine.onnx").write_text("mine")
    for out, size, cause in (
        ("mine.onnx", None, "did not write"),
        ("a.pth", None, "takes an .onnx file"),
        ("a.onnx", (1, 2, 3), "`size` is a long side"),
        ("a.onnx", 0, "`size` is a long side"),
    ):
        with pytest.raises(UserError, match=cause):
            export_onnx(tmp_path / "absent.pth", tmp_path / out, size)
    assert (tmp_path / "mine.onnx").read_text() == "mine"
