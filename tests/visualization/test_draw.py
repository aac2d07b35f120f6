import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmdet_points.visualization import draw_prediction
from mmdet_points.visualization.shapes import class_color
from mmdet_points.visualization.text import legible_name
from tests.helpers import CAMERA

META = dict(classes=["cat", "dog"])


def sample_of(meta=None, **fields):
    boxes = torch.tensor([[20.0, 40, 120, 100], [200, 150, 300, 230]])
    found = InstanceData(
        bboxes=boxes, scores=torch.tensor([0.9, 0.1]), labels=torch.tensor([1, 0]), **fields
    )
    return DetDataSample(pred_instances=found, metainfo=meta)


def test_draws_confident_boxes_and_their_points_on_an_enlarged_copy():
    image = np.zeros((240, 320, 3), np.uint8)
    picture = draw_prediction(
        image, sample_of(points=torch.tensor([[[90.0, 60]], [[250, 200]]])), META
    )
    assert picture.shape == (480, 640, 3) and not image.any()
    assert tuple(picture[120, 180]) == class_color(1) and picture[200, 100].any()
    assert not picture[250:, 350:].any()


def test_a_heatmap_glows_where_its_cell_lies_in_the_image():
    meta = dict(
        ori_shape=(480, 640), scale_factor=(0.5, 0.5), pad_shape=(256, 352), pad_origin=(16, 8)
    )
    sample, scores = sample_of(meta), torch.zeros(64, 88)
    scores[40, 60] = 0.5
    sample.pred_heatmaps = dict(center=scores)
    red = draw_prediction(np.zeros((480, 640, 3), np.uint8), sample, META, min_score=1)[..., 2]
    assert [axis.mean() + 0.5 for axis in red.nonzero()] == pytest.approx(
        [(162 - 8) * 2, (242 - 16) * 2]
    )


def test_a_3d_box_is_drawn_where_it_projects_and_from_above():
    cuboids = torch.tensor(
        [[1.5, 2, 4, 5, 1, 20, 0], [1.5, 2, 4, 1, 1, 0.5, 1]]
    )  # one is beside us
    image, sample = (
        np.zeros((400, 1200, 3), np.uint8),
        sample_of(dict(camera=CAMERA.numpy()), cuboids=cuboids),
    )
    picture = draw_prediction(image, sample, META)
    rows, columns = picture[120:, :1200].any(2).nonzero()
    assert [columns.min(), columns.max(), rows.max() + 120] == pytest.approx([702, 860, 217], abs=2)
    rows, columns = (picture[:, 1200:].max(2) > 200).nonzero()
    assert [rows.min(), rows.max(), columns.min()] == pytest.approx([190, 210, 230], abs=2)
    assert draw_prediction(image, sample, META, min_score=0).shape == picture.shape


def test_names_are_drawn_in_their_script_or_else_by_number():
    assert [legible_name(name, 3) for name in ("кошка", "γάτα", "\U0010fffd")] == [
        "кошка",
        "γάτα",
        "#3",
    ]
    image = np.zeros((480, 640, 3), np.uint8)
    first, second = (
        draw_prediction(image, sample_of(), dict(classes=["", n])) for n in ("кот", "пёс")
    )
    assert (first != second).any()
