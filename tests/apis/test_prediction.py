import json
import signal
from contextlib import contextmanager

import cv2
import numpy as np
import pytest

from mmdet_points import Inferencer, evaluate
from mmdet_points.apis.generation import make_data
from mmdet_points.apis.prediction import predict
from mmdet_points.datasets.synthetic import draw_scene
from mmdet_points.errors import UserError
from mmdet_points.stack.outputs import is_ours
from tests.apis.helpers import with_config


@pytest.fixture
def photo(tmp_path):
    cv2.imwrite(str(tmp_path / "a.jpg"), draw_scene(0))
    return tmp_path / "a.jpg"


@pytest.fixture
def clip(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 9, (320, 240))
    for seed in range(3):
        video.write(draw_scene(seed))
    video.release()
    return tmp_path / "a.avi"


@contextmanager
def full_disk():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["predictions.json", "a.jpg", "a.avi.mp4"])
def test_only_our_own_unchanged_outputs_are_replaced(name, checkpoint, photo, clip, tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        assert predict(checkpoint, [photo, clip], out, size=64) == (out, 4, 0)
    assert (out / "a.jpg").read_bytes().endswith(b"\xff\xd9")  # A JPEG ends there.
    (out / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"overwrite {out / name}"):
        predict(checkpoint, [photo, clip], out)
    assert contents(tmp_path) == before


def test_an_input_is_not_replaced_even_if_we_made_it(checkpoint, tmp_path):
    make_data(tmp_path / "data", train=1, val=1)
    images = predict(checkpoint, tmp_path / "data/images", tmp_path / "drawn").out_dir
    with pytest.raises(UserError, match="overwrite the input"):
        predict(checkpoint, images, images)
    assert predict(checkpoint, [images, images / "*.jpg"], tmp_path, pictures=False).done == 2


@pytest.mark.parametrize("kind", ["photo", "clip"])
def test_a_full_disk_leaves_nothing_half_written(kind, checkpoint, request, tmp_path):
    source, out = request.getfixturevalue(kind), tmp_path / "out"
    with pytest.raises((OSError, UserError)), full_disk():
        predict(checkpoint, source, out, min_score=1, size=64, verbose=False)
    assert not list(out.glob("a.*"))
    predict(checkpoint, source, out, size=64)
    assert json.loads((out / "predictions.json").read_text("utf-8"))["complete"]


def seen_side(checkpoint, **options):
    (prediction,) = Inferencer(checkpoint, "cpu", **options)(np.zeros((90, 60, 3), np.uint8))
    return max(prediction.sample.img_shape)


VAL, TEST = (f"{loop}_dataloader.dataset.pipeline.1.long_side" for loop in ("val", "test"))


@pytest.mark.parametrize(
    ("changes", "entries", "expected"),
    [
        ({}, {}, 320),
        ({VAL: (96, 96)}, {}, 96),
        ({VAL: (96, 96), "test_dataloader": None}, {}, 96),
        ({VAL: (96, 96), TEST: (64, 64)}, {}, 64),
        ({TEST: (64, 64)}, {}, 64),
        ({"val_dataloader": None}, {}, 320),
        ({VAL: (96, 96), "command": dict(cfg_options=[f"{TEST}=(320,320)"])}, {}, 320),
        ({VAL: (96, 96)}, dict(request={}), 320),
    ],
)
def test_it_predicts_at_the_size_of_validation_unless_told_otherwise(
    changes, entries, expected, checkpoint, tmp_path
):
    changed = with_config(checkpoint, tmp_path / "a.pth", changes, **entries)
    assert (seen_side(changed), seen_side(changed, size=77)) == (expected, 77)


@pytest.mark.parametrize("in_3d", [False, True])
def test_generated_data_is_the_users_from_then_on(in_3d, tmp_path):
    make_data(tmp_path, 2, 1, in_3d=in_3d)
    assert not any(map(is_ours, tmp_path.rglob("*")))
    for seed, cause in ((0, "not empty"), (-1, "`seed` is a whole number from 0")):
        with pytest.raises(UserError, match=cause):
            make_data(tmp_path, 2, 1, seed, in_3d)


def test_the_pictures_of_a_test_follow_the_same_rule(checkpoint, shapes, tmp_path):
    def show(out_dir):
        evaluate(named, data=shapes, size=64, show_dir=out_dir, work_dir=next(runs), verbose=False)

    named = with_config(checkpoint, tmp_path / "a.pth", {}, classes=["figure", "star"])
    runs = (tmp_path / f"run_{index}" for index in range(4))
    show(tmp_path / "shown")
    show(tmp_path / "shown")
    (tmp_path / "shown/00016.jpg").write_text("mine")
    for out_dir, cause in ((tmp_path / "shown", "changed since"), (shapes / "images", "the input")):
        with pytest.raises(UserError, match=cause):
            show(out_dir)
