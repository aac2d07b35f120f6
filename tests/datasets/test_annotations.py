import gc
import json
import random
from collections import Counter

import pytest

from mmdet_points.datasets import read_annotations
from mmdet_points.errors import UserError
from tests.datasets.fuzz import fuzz_once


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
    assert found.xywh.tolist() == [[5, 6, 7, 8], [1, 2, 3, 4]]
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
        (changed("annotations", bbox=[0.1, 0.2, 0.3, 0.4]), "fractions of the image"),
        (changed("annotations", bbox=[1, 2, 3]), "is not four numbers"),
        (changed("annotations", bbox=[1, 2, 3, float("nan")]), "is not four numbers"),
    ],
)
def test_a_broken_file_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def test_few_broken_annotations_are_named_and_the_rest_kept(tmp_path):
    content = clean()
    content["annotations"] *= 10
    faults = [dict(image_id=99), dict(bbox=None), dict(bbox=[1, 1, 0, 5]), dict(bbox=[9, 9, -4, 5])]
    content["annotations"] += [dict(content["annotations"][0], **fault) for fault in faults]
    found = read(tmp_path, content)
    assert len(found.xywh) == 21 and found.xywh[-1].tolist() == [5, 9, 4, 5]
    named = {
        kind.split(",")[0]: [case[18:20] for case in cases]
        for kind, cases in found.problems.cases.items()
    }
    assert named == {
        "annotations cannot be used": ["21", "22"],
        "boxes have no width or height": ["23"],
        "boxes have a negative side": ["24"],
    }


@pytest.mark.parametrize(
    ("extra", "crowds"),
    [({}, [False, True]), (dict(attributes=dict(occluded=False)), [False, False])],
)
def test_a_crowd_among_objects_stays_one_unless_cvat_marked_it(tmp_path, extra, crowds):
    content = clean()
    content["annotations"][0].update(
        extra, iscrowd=1, segmentation=dict(size=[48, 64], counts=[50, 4, 3018])
    )
    assert read(tmp_path, content).crowds.tolist() == crowds
    assert not read(tmp_path, changed("annotations", iscrowd=1)).crowds.any()


def test_an_unused_parent_is_no_class_even_with_its_childs_name(tmp_path):
    content = clean()
    for category in content["categories"]:
        category["supercategory"] = "dog"
    content["categories"] = [
        dict(id=9, name="dog"),
        dict(id=8, name="pets"),
        *content["categories"],
    ]
    content["categories"].append(dict(id=4, name="bird", supercategory="pets"))
    found = read(tmp_path, content)
    assert dict(zip(found.classes, found.category_ids, strict=True)) == {
        "猫": 5,
        "dog": 0,
        "bird": 4,
    }


def test_deep_nesting_is_refused(tmp_path):
    (tmp_path / "deep.json").write_text('{"images": ' + "[" * 10**6)
    with pytest.raises(UserError, match="nested deeper"):
        read_annotations(tmp_path / "deep.json")


@pytest.mark.parametrize("kind", ["coco", "kitti"])
def test_any_damage_is_read_or_explained(tmp_path, kind):
    outcomes = Counter(fuzz_once(kind, random.Random(seed), tmp_path) for seed in range(400))
    assert outcomes["read"] > 20 and outcomes["refused"] > 20


def test_the_garbage_collector_runs_again_after_a_refusal(tmp_path):
    with pytest.raises(UserError):
        read(tmp_path, [])
    assert gc.isenabled()
