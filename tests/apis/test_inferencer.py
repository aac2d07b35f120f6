import json
import pickle
import shutil
import weakref

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector
from mmengine.structures import InstanceData

from mmdet_points import Inferencer
from mmdet_points.errors import UserError
from tests.helpers import assert_same_detections, edited, needs_current_torch, run_command


@pytest.fixture(scope="module")
def inferencer(trained):
    return Inferencer(trained / "best.pth", min_score=0, batch_size=3, precision="fp32")


def write_video(path, images):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 12, images[0].shape[1::-1])
    for image in images:
        video.write(image)
    video.release()


def predicted(checkpoint, out_dir, *arguments):
    run_command(
        "predict",
        checkpoint,
        *arguments,
        "--out-dir",
        out_dir,
        "--min-score",
        0,
        "--precision",
        "fp32",
    )
    return json.loads((out_dir / "predictions.json").read_text("utf-8"))


def test_every_interface_gives_the_same_detections(inferencer, trained, shapes, tmp_path):
    checkpoint, path = trained / "best.pth", shapes / "images" / "00016.jpg"
    flags = (
        "--data",
        shapes,
        "--work-dir",
        tmp_path,
        "--out",
        tmp_path / "test.pkl",
        "--precision",
        "fp32",
    )
    run_command("test", "reppoints_tiny.py", checkpoint, *flags)
    tested = pickle.loads((tmp_path / "test.pkl").read_bytes())[0]["pred_instances"]

    # PyTorch chooses a convolution's kernel by the size of the batch, so the last bits may differ.
    image = cv2.imread(str(path))
    in_a_mixed_batch = inferencer([image[:99], path, np.rot90(image), image, path])
    results = [in_a_mixed_batch[index].detections for index in (1, 3, 4)]
    for found in (*results, inference_detector(inferencer.model, image).pred_instances):
        assert_same_detections(found, InstanceData(**tested), 1e-5)
    (written,) = predicted(checkpoint, tmp_path / "out", path)["predictions"]
    assert written["detections"] == inferencer(path)[0].records()


@needs_current_torch
def test_mmdets_inferencer_takes_our_checkpoint(inferencer, trained, shapes):
    path = str(shapes / "images" / "00016.jpg")
    (found,) = DetInferencer(weights=str(trained / "best.pth"), device="cpu")(path)["predictions"]
    found = InstanceData(**{name: torch.tensor(values) for name, values in found.items()})
    assert_same_detections(found, inferencer(path)[0].detections)


def test_folders_patterns_and_videos_with_a_bad_file_and_equal_names(trained, shapes, tmp_path):
    inputs = tmp_path / "in [1]"
    for name, source in {"a/1.jpg": 0, "b/1.jpg": 1, "b/1.PNG": 2, "b/猫.jpg": 3}.items():
        (inputs / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(shapes / f"images/0000{source}.jpg", inputs / name)
    (inputs / "a/bad.jpg").write_text("no image")
    (inputs / "a/bad.mp4").write_text("no video")
    write_video(inputs / "b/1.avi", [cv2.imread(str(inputs / "a/1.jpg"))] * 4)
    out_dir = inputs / "out"
    for _ in range(2):  # its own pictures are no inputs
        with pytest.raises(SystemExit, match="3 of the inputs could not be read"):
            predicted(
                trained / "best.pth", out_dir, inputs, tmp_path / "*/a/1.*", tmp_path / "gone.jpg"
            )
    records = json.loads((out_dir / "predictions.json").read_text("utf-8"))["predictions"]
    assert [record.get("frame") for record in records if "error" not in record] == [
        None,
        None,
        0,
        1,
        2,
        3,
        None,
        None,
    ]
    written = sorted(str(path.relative_to(out_dir)) for path in out_dir.glob("*/[!.]*"))
    assert written == ["a/1.jpg", "b/1.PNG", "b/1.avi.mp4", "b/1.jpg", "b/猫.jpg"]
    video = cv2.VideoCapture(str(out_dir / "b/1.avi.mp4"))
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (4, 12)
    with pytest.raises(SystemExit, match="would overwrite"):
        predicted(trained / "best.pth", inputs / "a", inputs / "b/1.jpg")  # not even an input


def test_a_stream_holds_only_a_few_frames(inferencer, tmp_path):
    write_video(tmp_path / "long.avi", [np.zeros((48, 64, 3), np.uint8)] * 40)
    frames, most = [], 0
    for prediction in inferencer.stream(tmp_path / "long.avi"):
        frames.append(weakref.ref(prediction.frame.pixels))
        most = max(most, sum(frame() is not None for frame in frames))
    assert len(frames) == 40 and most <= 2 * inferencer.batch_size


def test_arrays_of_any_kind_of_image(inferencer, shapes):
    grey = cv2.imread(str(shapes / "images/00000.jpg"), cv2.IMREAD_GRAYSCALE)
    kinds = [np.dstack([grey] * 3), grey, np.dstack([grey] * 4), grey.astype(np.uint16) << 8]
    # Each runs alone. In batches of different sizes, nearly tied detections could swap places.
    first, *others = (inferencer(array)[0] for array in kinds)
    assert first.records()
    for prediction in others:
        assert np.array_equal(prediction.frame.pixels, kinds[0])
        assert prediction.records() == first.records()
    for array, cause in (
        (grey / 255, "float64 pixels"),
        (np.stack([grey] * 3), r"not \(3, 240, 320\)"),
    ):
        with pytest.raises(UserError, match=cause):
            inferencer(array)


def test_a_stored_pipeline_cannot_name_code(trained, tmp_path):
    def plant(content):
        content["mmdet_points"]["config"]["test_dataloader"]["dataset"]["pipeline"][1]["type"] = (
            "builtins.dict"
        )

    with pytest.raises(UserError, match="not registered"):
        Inferencer(edited(trained, tmp_path, plant))
