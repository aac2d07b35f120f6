import re
import shutil

import numpy as np
import pytest

from mmdet_points.datasets import PointCocoDataset, find_split, read_annotations
from mmdet_points.datasets.layout import find_annotations
from mmdet_points.errors import UserError
from tests.helpers import real_data

LINE = "Car 0.00 0 1.85 387.63 81.54 423.81 103.12 1.67 1.87 3.69 -16.53 2.39 58.49 1.57"
LABELS, CALIB = "training/label_2/000016.txt", "training/calib/000016.txt"


@pytest.fixture
def root(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


def read(root):
    return read_annotations(find_annotations(root, "val").annotations)


def first_record(root, **settings):
    split = find_split(root, "val")
    files = dict(ann_file=str(split.annotations), data_prefix=dict(img=str(split.images)))
    dataset = PointCocoDataset(**files, **settings)
    names, found = dataset.metainfo["classes"], dataset.get_data_info(0)["instances"]
    return names, [(names[o["bbox_label"]], o["ignore_flag"]) for o in found]


def test_the_real_frames():
    annotations = read_annotations(real_data("kitti-mini") / "ImageSets/trainval.txt")
    counts = dict(zip(*np.unique(annotations.objects.types, return_counts=True), strict=True))
    assert [counts[n] for n in ("Car", "Pedestrian", "Cyclist", "DontCare")] == [59, 20, 7, 68]
    assert annotations.cameras[0, 0].tolist() == [707.0493, 0, 604.0814, 45.75831]


def test_lookalikes_and_dont_care_are_neutral(root):
    types = ("Van", "Truck", "Person_sitting", "Tram", "Misc", "DontCare", "car")
    (root / LABELS).write_text("\n".join(LINE.replace("Car", name) for name in types))
    assert first_record(root)[1] == [("Car", False)]  # a head may learn crowds as objects
    classes, found = first_record(root, neutral_regions=True)
    assert classes == ("Pedestrian", "Car", "Cyclist")
    assert found == [(n, True) for n in ("Car", "Car", "Pedestrian", *classes)] + [("Car", False)]
    _, found = first_record(root, neutral_regions=True, metainfo=dict(classes=["Van"]))
    assert found == [("Van", False), ("Van", True)]


def test_types_of_ones_own_are_the_classes(root):
    (root / LABELS).write_text(LINE.replace("Car", "Gabelstapler"))
    assert first_record(root)[0] == ("Pedestrian", "Car", "Cyclist", "Gabelstapler")


def test_files_as_windows_and_people_save_them(root):
    expected = read(root)
    for path in root.glob("**/*.txt"):
        text = "\n" + path.read_text().replace(" ", " \t ").replace("\n", " \r\n\r\n")
        path.write_bytes(text.encode("utf-8-sig"))
    actual = read(root)
    assert actual.images == expected.images and (actual.cameras == expected.cameras).all()
    assert all(map(np.array_equal, actual.objects, expected.objects))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (LABELS, None, "000016.txt cannot be read: No such file"),
        (LABELS, LINE.encode("utf-16"), "not UTF-8"),
        (LABELS, b"\n0 0.5 0.5 0.1 0.1", "line 2: expected 14 numbers after the name, got 4"),
        (LABELS, LINE.replace("1.85", "1,85").encode(), "line 1: .*'1,85'"),
        (LABELS, LINE.replace("1.85", "nan").encode(), "not finite"),
        (CALIB, b"P0: 1 2 3", "no line for the camera P2"),
        (CALIB, b"P2:" + b" 0" * 12, "focal lengths"),
    ],
)
def test_a_broken_frame_is_named_and_left_out(root, name, content, cause):
    (root / name).unlink() if content is None else (root / name).write_bytes(content)
    found = read(root)
    assert len(found.images) == len(found.cameras) == 4
    ((case,),) = found.problems.cases.values()
    assert re.search(cause, case)
    (root / "training/label_2/000017.txt").unlink()
    with pytest.raises(UserError, match="too many of 5"):
        read(root)


def test_a_split_is_read_once_until_one_of_its_files_changes(scenes, tmp_path):
    root = shutil.copytree(scenes, tmp_path / "data")
    first, again = (read_annotations(root / "ImageSets/train.txt") for _ in range(2))
    (root / "training/label_2/000000.txt").write_text("")
    assert again is first and len(read_annotations(root / "ImageSets/train.txt").xywh) < len(
        first.xywh
    )
