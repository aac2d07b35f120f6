import numpy as np
import torch
from mmengine.structures import InstanceData

from mmdet_points.visualization.draw import class_colour, draw_detections


def test_draws_confident_boxes_and_their_points_on_an_enlarged_copy():
    image = np.zeros((240, 320, 3), np.uint8)
    detections = InstanceData(
        bboxes=torch.tensor([[20.0, 40, 120, 100], [200, 150, 300, 230]]),
        scores=torch.tensor([0.9, 0.1]),
        labels=torch.tensor([1, 0]),
        points=torch.tensor([[[90.0, 60]], [[250, 200]]]),
    )
    picture = draw_detections(image, detections, ["cat", "dog"])
    assert picture.shape == (480, 640, 3) and not image.any()
    assert tuple(picture[120, 180]) == class_colour(1) and picture[200, 100].any()
    assert not picture[250:, 350:].any()
