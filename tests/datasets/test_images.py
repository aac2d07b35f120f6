import unicodedata

import cv2
import numpy as np
import PIL.Image
import pytest

from mmdet_points.datasets import PointCocoDataset
from mmdet_points.datasets.images import checked_images
from mmdet_points.datasets.pixels import read_image
from mmdet_points.datasets.records import Image
from mmdet_points.errors import UserError
from tests.helpers import copy_with_edits, logged

RAMP = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (20, 1))


@pytest.mark.parametrize(
    "pixels",
    [RAMP, np.dstack([RAMP] * 4), *(RAMP.astype(np.uint16) << shift for shift in (0, 2, 4, 8))],
    ids=["grey", "alpha", "8_bits_in_16", "10_bits", "12_bits", "16_bits"],
)
@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_any_depth_and_channels_give_the_same_bytes(tmp_path, pixels, suffix):
    if suffix == ".tiff" and pixels.ndim == 3:
        pixels = np.dstack([pixels[..., :3], np.full_like(RAMP, 255)])  # TIFF multiplies by alpha
    cv2.imwrite(str(tmp_path / f"a{suffix}"), pixels)
    (found,) = checked_images([Image(1, f"a{suffix}", None)], tmp_path)
    assert found.size == (32, 20) and (read_image(found.path) == RAMP[..., None]).all()


@pytest.mark.parametrize(("labelled", "turns"), [(None, -1), ((20, 32), -1), ((32, 20), 0)])
def test_an_image_is_turned_as_it_was_labelled(tmp_path, labelled, turns):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(RAMP).save(tmp_path / "a.jpg", exif=exif, quality=100)
    (found,) = checked_images([Image(1, "a.jpg", labelled)], tmp_path)
    assert np.abs(read_image(*found)[..., 0] - np.rot90(RAMP, turns).astype(int)).max() <= 2


@pytest.mark.parametrize(
    "name", ["Bär 1.png", "../../media/upload/5/Bär 1.png", "C:/data/bär 1.PNG", "B%C3%A4r%201.png"]
)
def test_names_from_other_machines(tmp_path, name):
    path = tmp_path / unicodedata.normalize("NFD", "Bär 1.png")
    PIL.Image.fromarray(RAMP).save(path)
    assert checked_images([Image(1, name, None)], tmp_path)[0].path == str(path)


def test_two_names_never_become_one_file(tmp_path):
    PIL.Image.fromarray(RAMP).save(tmp_path / "1.png")
    with pytest.raises(UserError, match="one of several names"):
        checked_images([Image(1, "day/1.png", None), Image(2, "night/1.png", None)], tmp_path)


@pytest.mark.parametrize(
    ("damage", "size", "cause"),
    [
        (None, None, "is missing"),
        (lambda data: b"", None, "is not an image"),
        (lambda data: data[: len(data) // 2], None, "truncated"),
        (lambda data: data, (160, 120), "is 320x240, but annotated as 160x120"),
        (lambda data: data, (640, 480), "is 320x240, but annotated as 640x480"),
        (lambda _: b"P5 20000 20000 255 ", None, "over 80 megapixels"),
        (lambda _: b"P5 40000 1 255 ", None, "a side of over 32000"),
    ],
)
def test_an_unusable_image_is_named_and_left_out(shapes, tmp_path, damage, size, cause):
    def point_at_it(content):
        content["images"][0].update(file_name=str(tmp_path / "odd.jpg"))
        content["images"][0].update(zip(("width", "height"), size or (), strict=False))

    if damage:
        (tmp_path / "odd.jpg").write_bytes(damage((shapes / "images/00000.jpg").read_bytes()))
    root = copy_with_edits(shapes, tmp_path / "data", point_at_it)
    files = dict(ann_file="annotations/instances_train.json", data_prefix=dict(img="images"))
    with logged() as lines:
        assert len(PointCocoDataset(data_root=str(root), **files)) == 15
    assert any(
        "1 images cannot be used" in line and "odd.jpg" in line and cause in line for line in lines
    )
    with pytest.raises(UserError, match=cause):
        checked_images([Image(1, "odd.jpg", size)], tmp_path)


def test_a_photo_with_a_trailer_is_whole(shapes, tmp_path):
    (tmp_path / "a.jpg").write_bytes((shapes / "images/00000.jpg").read_bytes() + b"a video")
    assert checked_images([Image(1, "a.jpg", None)], tmp_path)[0].size == (320, 240)


def test_a_png_that_is_damaged_in_the_middle_is_found(tmp_path):
    content = bytearray(cv2.imencode(".png", RAMP)[1])
    content[-25] ^= 1
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UserError, match="cannot be read"):
        checked_images([Image(1, "a.png", None)], tmp_path)
