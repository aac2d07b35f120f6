import math

import pytest
import torch
import torchvision

from mmdet_points.ops import soft_nms
from tests.helpers import random_boxes


@pytest.mark.parametrize(
    ("method", "lowered"), [("linear", 0.8 * 0.5), ("gaussian", 0.8 * math.exp(-0.25 / 0.5))]
)
def test_an_overlapped_box_drops_behind_a_free_one(method, lowered):
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5], [20, 20, 30, 30]])
    kept, scores = soft_nms(boxes, torch.tensor([0.9, 0.8, 0.6]), method=method)
    assert kept.tolist() == [0, 2, 1]
    assert scores.tolist() == pytest.approx([0.9, 0.6, lowered])


def test_the_naive_method_is_nms():
    boxes, scores = random_boxes(200, 100), torch.rand(200) + 0.01
    assert soft_nms(boxes, scores, method="naive")[0].equal(torchvision.ops.nms(boxes, scores, 0.3))


def test_no_boxes():
    kept, scores = soft_nms(torch.zeros(0, 4), torch.zeros(0))
    assert kept.shape == scores.shape == (0,) and kept.dtype == torch.long
