import json

import numpy as np
import pytest

from mmdet_points.datasets import find_split, held_out, read_annotations
from mmdet_points.errors import UserError


def lay_out(root, *paths):
    """A path `file.json:name` is an annotation file that lists that image. Any other is empty."""
    for path, _, name in (path.partition(":") for path in paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        content = dict(images=[dict(id=1, file_name=name)], categories=[])
        (root / path).write_text(json.dumps(content) if name else "")


# Each has the annotations and an image of the train split, and then those of the val split.
LAYOUTS = dict(
    coco=(
        "annotations/instances_train2017.json:1.jpg train2017/1.jpg "
        "annotations/instances_val2017.json:1.jpg val2017/1.jpg "
        "annotations/captions_val2017.json:1.jpg annotations/image_info_test2017.json:1.jpg"
    ),
    flat=(
        "annotations/k_train.json:1.jpg images/1.jpg "
        "annotations/k_val.json:2.jpg images/2.jpg masks/2.jpg"
    ),
    cvat=(
        "annotations/instances_Train.json:1.jpg images/Train/1.jpg "
        "annotations/instances_Validation.json:1.jpg images/Validation/1.jpg"
    ),
    roboflow=(
        "train/_annotations.coco.json:1.jpg train/1.jpg valid/_annotations.coco.json:1.jpg "
        "valid/1.jpg test/_annotations.coco.json:1.jpg test/1.jpg"
    ),
    mediapipe=(
        "train/labels.json:1.jpg train/images/1.jpg "
        "validation/labels.json:1.jpg validation/images/1.jpg"
    ),
    cvat_default="annotations/instances_default.json:1.jpg images/default/1.jpg " * 2,
    label_studio="result.json:..\\..\\media\\upload\\5\\1.png images/1.png " * 2 + "notes.json",
    labelme="annotations.json:1.jpg JPEGImages/1.jpg " * 2 + "Visualization/1.jpg",
    via="export/via_export_coco.json:1.jpg export/1.jpg " * 2 + "__MACOSX/export/via.json:1.jpg",
    train_and_test="train.json:1.jpg img/1.jpg " * 2 + "test.json:2.jpg img/2.jpg",
)


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout, as_file):
    paths = LAYOUTS[layout].split()
    lay_out(tmp_path, *paths)
    files = [tmp_path / path.partition(":")[0] for path in paths]
    for split, (annotations, image) in dict(train=files[:2], val=files[2:4]).items():
        assert find_split(files[0] if as_file else tmp_path, split) == (
            annotations,
            image.parent,
            None,
        )


def test_keypoints_come_with_their_instances(tmp_path):
    lay_out(tmp_path, "instances_val.json:1.jpg", "person_keypoints_val.json:1.jpg", "1.jpg")
    assert find_split(tmp_path, "val").keypoints == tmp_path / "person_keypoints_val.json"


@pytest.mark.parametrize(
    ("paths", "split", "message"),
    [
        ("a.json:1.jpg b.json:1.jpg 1.jpg", "train", r"a\.json, b\.json.*`data`"),
        (
            "val2014.json:1.jpg val2017.json:1.jpg",
            "val",
            r"val2014\.json, val2017\.json.*`val_data`",
        ),
        ("a.json:1.jpg left/1.jpg right/1.jpg", "train", "left or in .*right.*`images`"),
        ("a.json:1.jpg data/1.jpg mask_images/1.jpg", "train", "data or in .*mask_images"),
        ("a.json:1.jpg 2.jpg", "train", r"such as 1\.jpg.*`images`"),
        ("val.json:1.jpg 1.jpg", "train", r"no train annotations\. It has val\.json"),
        ("1.jpg", "train", "no COCO JSON or KITTI labels"),
        ("a.json 1.jpg", "train", "is not valid COCO JSON"),
    ],
)
def test_what_is_ambiguous_or_missing_is_named(tmp_path, paths, split, message):
    lay_out(tmp_path, *paths.split())
    with pytest.raises(UserError, match=message):
        find_split(tmp_path, split)


def test_an_image_stays_on_its_side_of_the_held_out_split(tmp_path):
    def annotations(numbers, side=5):
        images = [dict(id=i, file_name=f"{n // 2}_jpg.rf.{n}.jpg") for i, n in enumerate(numbers)]
        objects = [
            dict(image_id=image["id"], category_id=1, bbox=[2, 2, side, 5]) for image in images
        ]
        content = dict(images=images, annotations=objects, categories=[dict(id=1, name="a")])
        (tmp_path / f"{numbers}{side}.json").write_text(json.dumps(content))
        return read_annotations(tmp_path / f"{numbers}{side}.json")

    first, grown, other = (
        annotations(r) for r in (range(100), range(149, -1, -1), range(200, 300))
    )
    record = held_out.choose(first)
    bound = record["bound"]
    is_held = held_out.is_held_out(first, bound)
    assert is_held.sum() == 20 and (is_held[::2] == is_held[1::2]).all()  # copies stay together
    assert np.array_equal(held_out.is_held_out(grown, bound)[::-1][:100], is_held)
    assert held_out.was_chosen_for(grown, record) and not held_out.was_chosen_for(other, record)
    assert not held_out.was_chosen_for(annotations(range(100), side=9), record)  # only its names
