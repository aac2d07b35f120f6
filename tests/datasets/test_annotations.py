import json
import random

import pytest

from mmdet_points.datasets import find_split, read_annotations
from mmdet_points.errors import UserError
from tests.helpers import real_data


def clean():
    return dict(
        images=[dict(id=i, file_name=f"a/{i}.jpg", width=64, height=48) for i in (7, 0, 3)],
        categories=[dict(id=5, name="猫"), dict(id=0, name="dog")],
        annotations=[
            dict(id=0, image_id=3, category_id=5, bbox=[1, 2, 3, 4], area=12, iscrowd=0),
            dict(id=1, image_id=7, category_id=0, bbox=[5, 6, 7, 8], area=56, iscrowd=0),
        ],
    )


def read(tmp_path, content, encoding="utf-8"):
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
    path.write_text(json.dumps(content, ensure_ascii=False), encoding)
    return read_annotations(path)


def changed(section, **fields):
    content = clean()
    for record in content[section]:
        for field, change in fields.items():
            record[field] = change(record[field]) if callable(change) else change
            if change is ...:
                del record[field]
    return content


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (clean(), "utf-8"),
        (clean(), "utf-8-sig"),
        (clean(), "utf-16"),
        (changed("annotations", id=..., area=..., iscrowd=...), "utf-8"),
        (changed("annotations", id=1, area=0, iscrowd=None), "utf-8"),
        (changed("annotations", image_id=str, category_id=float, iscrowd=str), "utf-8"),
        (changed("images", file_name=lambda name: name.replace("/", "\\")), "utf-8"),
        (changed("images", width=..., height=...), "utf-8"),
    ],
)
def test_files_as_tools_save_them(tmp_path, content, encoding):
    found = read(tmp_path, content, encoding)
    assert found.classes == ("猫", "dog")
    assert [image[:2] for image in found.images] == [(i, f"a/{i}.jpg") for i in (7, 0, 3)]
    assert [list(objects) for objects in found.objects_by_image()] == [[0], [], [1]]
    assert found.boxes.tolist() == [[5, 6, 7, 8], [1, 2, 3, 4]]
    assert found.areas.tolist() == [56, 12] and not found.crowds.any()
    assert found.labels_for(["dog", "bird"]).tolist() == [0, -1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "In the file"),
        (changed("images", id=1), "two different entries have the id 1"),
        (changed("categories", name=...), "the field 'name' is missing"),
        (changed("categories", name=None), "the category 5 has no name"),
        (changed("annotations", image_id=99), "annotation number 1: its image_id 99 is not listed"),
        (changed("annotations", bbox=[1, 2, 3]), "is not four numbers"),
        (changed("annotations", bbox=[1, 2, 3, float("nan")]), "is not four numbers"),
    ],
)
def test_a_broken_file_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def test_any_damage_is_read_or_explained(tmp_path):
    rng, explained = random.Random(0), 0
    for _ in range(300):
        content = clean()
        record = rng.choice(content[rng.choice(list(content))])
        record[rng.choice(list(record))] = rng.choice(
            [None, "", "x", [], {}, -1, 1e400, [None] * 4]
        )
        try:
            found = read(tmp_path, content)
        except UserError:
            explained += 1
        else:
            assert len(found.boxes) + found.without_area == 2
    assert 0 < explained < 300


def test_real_exports_keep_every_box_that_has_an_area():
    paths = sorted((real_data("tool-exports") / "annotations").glob("*.json"))
    assert len(paths) == 9
    for path in paths:
        boxes = [record["bbox"] for record in json.loads(path.read_bytes())["annotations"]]
        assert len(read_annotations(path).boxes) == sum(min(box[2:]) > 0 for box in boxes), path


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["instances_val2017", "captions_val2017", "instances_train2017"], "val2017"),
        (["instances_val2017"], "images/val2017"),
        (["instances_val", "person_keypoints_val"], "images"),
        (["keypoints_val"], "images"),
    ],
)
def test_layouts(tmp_path, files, expected):
    for folder in ("annotations", expected):
        (tmp_path / folder).mkdir(parents=True)
    for name in files:
        (tmp_path / "annotations" / f"{name}.json").touch()
    annotations = tmp_path / "annotations" / f"{files[0]}.json"
    poses = annotations.with_stem(files[1]) if "person_keypoints_val" in files else None
    assert find_split(tmp_path, "val") == (annotations, tmp_path / expected, poses)


def test_an_ambiguous_or_missing_split_is_named(tmp_path):
    (tmp_path / "annotations").mkdir()
    for year in (2014, 2017):
        (tmp_path / "annotations" / f"instances_val{year}.json").touch()
    with pytest.raises(UserError, match=r"instances_val2014\.json, instances_val2017\.json"):
        find_split(tmp_path, "val")
    with pytest.raises(UserError, match=r"expected annotations/instances_train\.json"):
        find_split(tmp_path, "train")
