import math

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import box_iou

from mmdet_points.models.coders.heatmaps import exact_radius
from mmdet_points.models.coders.verification import (
    corner_targets,
    foreground_weights,
    verified_boxes,
)
from mmdet_points.models.grid import Grid, flatten_levels
from mmdet_points.models.ground_truth import GroundTruth
from mmdet_points.models.losses.focal import gaussian_focal_loss
from tests.helpers import assert_close, random_boxes

STRIDES = (8, 16, 32, 64, 128)
SHAPES = [(math.ceil(160 / s), math.ceil(224 / s)) for s in STRIDES]
GRID = Grid.of([torch.empty(2, 1, *shape) for shape in SHAPES], STRIDES, 0.0)
USABLE = torch.ones(2, len(GRID.cells), dtype=torch.bool)


def test_the_radius_is_the_tightest_of_the_three_moves():
    for box in random_boxes(50, 300):
        radius = exact_radius(*box[2:] - box[:2], 0.7)
        moves = torch.tensor([[1, 1, -1, -1], [1, 1, 1, 1], [-1, -1, 1, 1]])
        inwards, *others = box_iou(box[None], box + radius * moves)[0].tolist()
        assert inwards == pytest.approx(0.7, abs=1e-4) and min(others) >= 0.7


def test_corner_targets_equal_a_loop():
    boxes = F.pad(random_boxes(12, 120, largest=150).view(2, 6, 4), (0, 0, 0, 1))
    heat, is_peak, offsets = corner_targets(GRID, boxes, USABLE, 0.7)
    for image, kind in ((0, 0), (1, 0), (1, 1)):
        expected, moves = torch.zeros(len(GRID.cells)), {}
        for box in boxes[image, :-1]:
            corner, radius = box.view(2, 2)[kind], exact_radius(*box[2:] - box[:2], 0.7)
            distance = (GRID.locations - corner).norm(dim=1)
            bump = torch.exp(-(distance**2) / (2 * ((2 * radius + 1) / 6) ** 2))
            expected = expected.maximum(bump * (distance < radius))
            for stride in STRIDES:
                cell = int(distance.masked_fill(GRID.strides != stride, torch.inf).argmin())
                expected[cell], moves[cell] = 1, (corner - GRID.locations[cell]) / stride
        assert_close(heat[image, kind], expected, 1e-5)
        assert is_peak[image, kind].nonzero().flatten().tolist() == sorted(moves)
        assert_close(offsets[image, kind, list(moves)], torch.stack(list(moves.values())), 1e-5)


def test_foreground_weights_equal_painted_and_resized_boxes():
    boxes, labels = random_boxes(10, 120, largest=100).view(2, 5, 4), torch.randint(3, (2, 5))
    painted = torch.zeros(2, 3, *SHAPES[0])
    for image in range(2):
        areas = (boxes[image, :, 2:] - boxes[image, :, :2]).prod(1)
        for index in areas.argsort(descending=True):
            x1, y1, x2, y2 = (boxes[image, index] / 8).int()
            painted[image, labels[image, index], y1 : y2 + 1, x1 : x2 + 1] = 1 / areas[index]
    expected = flatten_levels([F.interpolate(painted, shape) for shape in SHAPES])
    actual = foreground_weights(GRID, GroundTruth(boxes, labels, None, {}), 3)
    assert_close(actual.flatten(0, 1), expected, 1e-6)


def test_ideal_maps_pull_near_corners_onto_the_true_ones():
    truth = torch.tensor([[[0.0, 0, 0, 0]], [[37, 21, 150, 109]]])
    heat, _, offsets = corner_targets(GRID, truth, USABLE, 0.7)
    maps = heat.transpose(1, 2).flatten(0, 1), offsets.transpose(1, 2).flatten(0, 1)
    rows = len(GRID.cells) + torch.tensor([0, *GRID.level_sizes[:-1]]).cumsum(0)  # one a level
    near = (truth[1] + torch.tensor([2, -3, -4, 2])).expand(5, 4)
    assert verified_boxes(near, rows, GRID, *maps).tolist() == [
        near[0].tolist(),
        *truth[1].tolist() * 4,
    ]


def test_gaussian_focal_loss_equals_stocks():
    from mmdet.models.losses import GaussianFocalLoss

    logits, heat = 3 * torch.randn(50), (1.3 * torch.rand(50)).clamp(max=1)
    expected = GaussianFocalLoss(reduction="none")(logits.double().sigmoid(), heat.double())
    assert_close(gaussian_focal_loss(logits, heat, heat == 1), expected, 1e-5)
