import mmcv
import PIL.Image
import pytest
from mmdet.datasets import CocoDataset

from mmdet_points.datasets import PointCocoDataset
from mmdet_points.datasets.annotations import Image
from mmdet_points.datasets.images import checked_sizes
from mmdet_points.datasets.synthetic import CLASSES
from mmdet_points.errors import UserError
from tests.helpers import copy_with_edits, real_data


def open_dataset(root, kind=PointCocoDataset, **options):
    paths = dict(ann_file="annotations/instances_val.json", data_prefix=dict(img="images"))
    return kind(data_root=str(root), **paths, **options)


def test_equals_stock_on_coco():
    ours, stock = (open_dataset(real_data("coco-mini"), k) for k in (PointCocoDataset, CocoDataset))
    assert ours.metainfo["classes"] == stock.metainfo["classes"] and len(ours) == len(stock)
    for index in range(len(stock)):
        actual, expected = ours.get_data_info(index), stock.get_data_info(index)
        for instance in expected["instances"]:
            instance.pop("mask", None)
        for key in ("img_id", "img_path", "width", "height", "instances"):
            assert actual[key] == expected[key]


def test_labels_follow_the_names_that_the_config_gives(shapes):
    plain = open_dataset(shapes)
    chosen = open_dataset(shapes, metainfo=dict(classes=["star", "figure"]))
    assert plain.metainfo["classes"] == CLASSES
    assert chosen.get_cat_ids(0) == [1 - label for label in plain.get_cat_ids(0) if label < 2]


@pytest.mark.parametrize("test_mode", [False, True])
def test_a_misspelt_class_shows_both_sides(shapes, test_mode):
    with pytest.raises(UserError, match=r"\['Figure', 'star'\].*\['figure', 'star'"):
        open_dataset(shapes, metainfo=dict(classes=["Figure", "star"]), test_mode=test_mode)


def test_empty_images_stay_unless_filtered(shapes, tmp_path):
    root = copy_with_edits(shapes, tmp_path, lambda c: c.update(annotations=c["annotations"][:1]))
    assert len(open_dataset(root)) == 5
    assert len(open_dataset(root, filter_cfg=dict(filter_empty_gt=True))) == 1


def test_unusable_images_are_named_at_the_start(shapes, tmp_path):
    def damage(content):
        content["images"][0]["file_name"] = "gone.jpg"
        content["images"][1].update(width=160, height=120)

    with pytest.raises(UserError, match=r"(?s)2 of 5.*gone.jpg is missing.*320x240.*as 160x120"):
        open_dataset(copy_with_edits(shapes, tmp_path, damage))


def test_sizes_are_those_of_the_loaded_image(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    PIL.Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    assert checked_sizes([Image(1, "a.jpg", None)], tmp_path) == [(20, 40)]
    assert mmcv.imread(tmp_path / "a.jpg").shape[:2] == (40, 20)
