import pytest
from mmdet.datasets import CocoDataset

from mmdet_points.datasets import PointCocoDataset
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


def test_annotations_marked_ignore_are_left_out_as_in_stock(shapes, tmp_path):
    def mark(content):
        for record in content["annotations"]:
            record["ignore"] = record["id"] % 2

    root = copy_with_edits(shapes, tmp_path, mark)
    ours, stock, whole = (
        open_dataset(*source, metainfo=dict(classes=CLASSES))
        for source in ([root], [root, CocoDataset], [shapes])
    )
    assert ours.get_cat_ids(0) == stock.get_cat_ids(0) != whole.get_cat_ids(0)
