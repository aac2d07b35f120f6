import math

import pytest
import torch
from mmdet.models.utils import gaussian_radius, get_topk_from_heatmap

from mmdet_points.models.coders.heatmaps import (
    Radius,
    best_cells,
    exact_radius,
    legacy_radius,
    local_maxima,
)
from mmdet_points.models.layers.cell_branch import CellBranch, patches_at
from mmdet_points.models.losses import HeatmapFocalLoss
from tests.helpers import assert_close


@pytest.mark.parametrize(
    ("size", "radii"),
    [
        ((10, 10), (2.733201, 0.816700, 2.261387)),
        ((20, 30), (6.581246, 1.952488, 5.341089)),
        ((64, 64), (17.492483, 5.226879, 14.472878)),
    ],
)
def test_worked_radii(size, radii):
    actual = legacy_radius(*size, 0.7), exact_radius(*size, 0.7), exact_radius(*size, 0.3)
    assert actual == pytest.approx(radii, abs=1e-6)


def test_the_exact_radius_is_stocks_and_no_radius_exceeds_the_maps():
    sizes = torch.rand(500, 2).double() * torch.tensor([128, 40])
    expected = [int(gaussian_radius(size, 0.3)) for size in sizes.tolist()]
    assert Radius("exact", 0.3, round_up=False)(sizes).tolist() == expected
    for radius in (Radius(), Radius("exact", 0.3)):
        assert radius(sizes).max() <= radius.largest(40, 128)


def whole_sizes(largest):
    return torch.cartesian_prod(*[torch.arange(largest + 1.0)] * 2)


@pytest.mark.parametrize("round_up", [True, False])
@pytest.mark.parametrize(
    ("radius", "formula", "min_iou", "largest"),
    [
        ("legacy", legacy_radius, 0.7, 640),  # crops of 2560 pixels
        ("exact", exact_radius, 0.7, 1024),
        ("exact", exact_radius, 0.3, 14),  # MatrixNets' objects, in the cells of their layers
    ],
)
def test_radii_equal_float64s_at_every_whole_size(radius, formula, min_iou, largest, round_up):
    sizes = whole_sizes(largest)
    expected = formula(*sizes.double().T, min_iou).long()
    assert Radius(radius, min_iou, round_up)(sizes).equal(expected)


@pytest.mark.parametrize("min_iou", [0.3, 0.5, 0.7, 0.85])
@pytest.mark.parametrize(("name", "formula"), [("legacy", legacy_radius), ("exact", exact_radius)])
def test_a_whole_radius_is_never_rounded_down(name, formula, min_iou):
    """Float64 itself does so at times: it takes the 3 of a 12 x 15 box for 2.999..."""
    sizes, radius = whole_sizes(1024), Radius(name, min_iou)
    assert radius(sizes).equal((formula(*sizes.double().T, min_iou) + 1e-11).long())
    assert radius(whole_sizes(64)).tolist() == [
        radius.largest(*s) for s in whole_sizes(64).tolist()
    ]


@pytest.mark.parametrize(
    ("name", "formula", "min_iou"), [("legacy", legacy_radius, 0.7), ("exact", exact_radius, 0.3)]
)
def test_radii_of_fractional_sizes_equal_float64s(name, formula, min_iou):
    sizes = torch.rand(10_000, 2) * 320
    expected = formula(*sizes.double().T, min_iou).long()
    assert Radius(name, min_iou, round_up=False)(sizes).equal(expected)


def test_peaks_equal_stocks_and_ties_survive():
    scores = local_maxima(torch.rand(2, 5, 20, 31))
    best, _, labels, y, x = get_topk_from_heatmap(scores, 50)
    peaks = best_cells(scores, 50)
    assert peaks.scores.equal(best) and peaks.labels.equal(labels)
    assert peaks.cells.equal(torch.stack([x.long(), y], -1))
    row = torch.tensor([[[[0.2, 0.5, 0.5, 0.3, 0.1, 0.4]]]])
    assert local_maxima(row).flatten().nonzero().flatten().tolist() == [1, 2, 5]
    assert best_cells(row, 100).scores.shape == (1, 6)


def test_worked_focal_loss():
    loss = HeatmapFocalLoss()(torch.tensor([0.8, 0.4, 0.1]).logit(), torch.tensor([1, 0.5, 0]))
    assert loss == pytest.approx(0.015088, abs=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_saturated_logits_keep_a_slope(dtype):
    logits = torch.tensor([-30, 30, 30, -30], dtype=dtype, requires_grad=True)
    loss = HeatmapFocalLoss()(logits, torch.tensor([1.0, 0, 1, 0]))
    loss.backward()
    assert math.isclose(loss.item(), (30 + 30) / 2, rel_tol=1e-6)
    assert logits.grad.tolist() == pytest.approx([-0.5, 0.5, 0, 0], abs=1e-6)


def test_a_branch_at_cells_equals_the_dense_one_with_gradients():
    branch = CellBranch(6, 8, 3).double()
    features = torch.randn(2, 6, 5, 7, dtype=torch.double, requires_grad=True)
    cells = torch.tensor([[0, 0], [6, 4], [6, 0], [3, 2], [3, 2]]).expand(2, -1, -1)
    dense = branch(features)[:, :, cells[0, :, 1], cells[0, :, 0]].mT
    sparse, slope = branch.at(patches_at(features, cells)), torch.randn_like(dense)
    assert_close(sparse, dense, 1e-12)
    leaves = [features, *branch.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, slope) for y in (sparse, dense)))
