import pytest
from pycocotools.coco import COCO
from pycocotools.mask import toBbox

from mmdet_points.datasets.synthetic import JOINTS, write_dataset
from mmdet_points.errors import UserError


def test_boxes_contours_and_keypoints_agree(shapes):
    coco = COCO(shapes / "annotations" / "instances_train.json")
    assert {record["category_id"] for record in coco.anns.values()} == {1, 2, 3, 4}
    for record in coco.anns.values():
        mask = coco.annToMask(record)
        assert toBbox(coco.annToRLE(record)).tolist() == record["bbox"]
        assert int(mask.sum()) == pytest.approx(record["area"], rel=0.1)  # a contour fills holes
        joints = record.get("keypoints", [])
        assert len(joints) == (3 * len(JOINTS) if record["category_id"] == 1 else 0)
        assert all(mask[int(y), int(x)] for x, y in zip(joints[::3], joints[1::3], strict=True))


def test_a_seed_repeats_and_no_image_does(shapes, tmp_path):
    write_dataset(tmp_path, train=1, val=1)
    pictures = [path.read_bytes() for path in sorted((shapes / "images").iterdir())]
    assert (tmp_path / "images" / "00000.jpg").read_bytes() == pictures[0]
    assert len(set(pictures)) == len(pictures) == 21


def test_never_writes_into_a_folder_in_use(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="not empty"):
        write_dataset(tmp_path)
