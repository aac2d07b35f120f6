import pytest
import torch
from mmdet.models.task_modules import ATSSAssigner, MaxIoUAssigner, PointAssigner
from mmengine.structures import InstanceData

from mmdet_points.models.assigners import (
    BACKGROUND,
    IGNORED,
    BatchedATSSAssigner,
    BatchedIoUAssigner,
    Candidates,
    CenterBinAssigner,
)
from mmdet_points.models.grid import Grid
from tests.helpers import random_boxes

STRIDES = (8, 16, 32, 64, 128)


def grid_of(side, offset=0.0):
    return Grid.of([torch.empty(1, 1, side // s, side // s) for s in STRIDES], STRIDES, offset)


def claims(boxes, rule="nearest", offset=0.0):
    """{object: (stride, column, row)}"""
    grid = grid_of(640, offset)
    usable = torch.ones(1, len(grid.cells), dtype=torch.bool)
    candidates = Candidates(grid.locations, grid.strides, None, usable)
    (matches,) = CenterBinAssigner(rule=rule)(candidates, torch.tensor([boxes]).float())
    cells = (matches >= 0).nonzero().flatten()
    return {int(matches[c]): (int(grid.strides[c]), *grid.cells[c].tolist()) for c in cells}


@pytest.mark.parametrize(
    ("width", "height", "stride"),
    [(10, 10, 8), (63, 63, 8), (64, 64, 16), (100, 200, 32), (256, 256, 64), (600, 600, 128)],
)
def test_levels(width, height, stride):
    assert claims([[1, 1, 1 + width, 1 + height]])[0][0] == stride


def test_the_code_rounds_and_the_paper_floors():
    box = [25, 17, 69, 57]
    assert claims([box]) == {0: (8, 6, 5)}
    assert claims([box], "bin") == claims([box], "bin", offset=0.5) == {0: (8, 5, 4)}
    assert claims([[30, 22, 50, 42]], "bin", offset=0.5) == {0: (8, 5, 4)}  # on the cell's corner


def test_the_nearer_claim_wins_and_the_loser_gets_nothing():
    far, near = [25, 17, 69, 57], [28, 20, 66, 58]
    assert claims([far, near]) == {1: (8, 6, 5)}
    assert claims([near, far]) == claims([near, near]) == {0: (8, 6, 5)}


def test_a_box_without_area_takes_no_cell_from_another():
    assert claims([[48, 40, 48, 40], [25, 17, 69, 57], [8, 0, 8, 16]]) == {1: (8, 6, 5)}


@pytest.mark.parametrize(
    ("low_quality", "expected"),
    [(False, [0, IGNORED, BACKGROUND, BACKGROUND]), (True, [0, IGNORED, 1, BACKGROUND])],
)
def test_worked_refine_assignment(monkeypatch, low_quality, expected):
    iou = torch.tensor([[[0.6, 0.45, 0.1, 0], [0, 0.1, 0.3, 0], [0, 0, 0, 0]]])
    monkeypatch.setattr("mmdet_points.models.assigners.iou.pairwise_iou", lambda *_: iou)
    candidates = Candidates(None, None, None, torch.ones(1, 4, dtype=torch.bool))
    assert BatchedIoUAssigner(match_low_quality=low_quality)(candidates, None).tolist() == [
        expected
    ]


@pytest.mark.parametrize("count", [0, 1, 7, 500])
@pytest.mark.parametrize("stage", ["init", "anchors", "refine"])
def test_a_batch_equals_stock_on_each_image(stage, count):
    grid = grid_of(256)
    cells = len(grid.cells)
    half = 2 * grid.strides[:, None]
    boxes = torch.cat([grid.locations - half, grid.locations + half], 1).expand(2, -1, -1)
    if stage == "refine":
        boxes = random_boxes(2 * cells, 256).view(2, cells, 4)
    objects = (random_boxes(2 * count + 2, 276, largest=200) - 20).view(2, -1, 4)
    if stage == "anchors":
        objects = objects.round()  # so that many anchors tie
    objects[:, -1] = 0
    usable = grid.covered_by(torch.tensor([[256, 256], [160, 96]]))
    ours = CenterBinAssigner() if stage == "init" else BatchedIoUAssigner()
    stock = PointAssigner(4, 1) if stage == "init" else MaxIoUAssigner(0.5, 0.4, min_pos_iou=1e-12)

    matches = ours(Candidates(grid.locations, grid.strides, boxes, usable), objects)
    assert (matches[~usable] == IGNORED).all()
    points = torch.cat([grid.locations, grid.strides[:, None]], 1)
    for image in range(2):
        priors = InstanceData(priors=(points if stage == "init" else boxes[image])[usable[image]])
        truth = InstanceData(bboxes=objects[image, :-1], labels=torch.arange(count) % 5)
        expected, adapted = stock.assign(priors, truth), ours.assign(priors, truth)
        assert (matches[image, usable[image]] + 1).equal(expected.gt_inds)
        assert adapted.gt_inds.equal(expected.gt_inds) and adapted.labels.equal(expected.labels)


@pytest.mark.parametrize("count", [0, 1, 7, 500])
def test_atss_equals_stock_on_each_image(count):
    grid = grid_of(256)
    reach = torch.rand(2, len(grid.cells), 4) * grid.strides[:, None] * torch.tensor([-3, -3, 3, 3])
    boxes = grid.locations.repeat(1, 2) + reach
    objects = (random_boxes(2 * count + 2, 276, largest=200) - 20).view(2, -1, 4)
    objects[:, -1] = 0
    usable = grid.covered_by(torch.tensor([[256, 256], [160, 96]]))
    matches = BatchedATSSAssigner()(
        Candidates(None, None, boxes, usable, grid.level_sizes), objects
    )
    for image in range(2):
        sizes = [int(level.sum()) for level in usable[image].split(grid.level_sizes)]
        truth = InstanceData(
            bboxes=objects[image, :-1], labels=torch.zeros(count, dtype=torch.long)
        )
        expected = ATSSAssigner(9).assign(
            InstanceData(priors=boxes[image, usable[image]]), sizes, truth
        )
        assert (matches[image, usable[image]] + 1).equal(expected.gt_inds)


def test_atss_gives_the_earlier_of_two_equal_objects_every_box():
    grid = grid_of(256)
    half = 2 * grid.strides[:, None]
    boxes = torch.cat([grid.locations - half, grid.locations + half], 1)[None]
    usable = torch.ones(1, len(grid.cells), dtype=torch.bool)
    candidates = Candidates(None, None, boxes, usable, grid.level_sizes)
    objects = random_boxes(5, 200)[None]
    once, twice = (BatchedATSSAssigner()(candidates, objects.repeat(1, n, 1)) for n in (1, 2))
    assert (once >= 0).any() and twice.equal(once)
