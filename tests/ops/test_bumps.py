import pytest
import torch
from mmdet.models.utils import gen_gaussian_target

from mmdet_points.ops import backend
from mmdet_points.ops.bumps import Bumps
from tests.helpers import assert_close


@pytest.mark.parametrize(("across", "neighbour"), [(6, 0.486752), (5, 0.606531)])
def test_worked_gaussian(across, neighbour, device):
    fields = (torch.tensor(v, device=device) for v in ([[[3, 4]]], [[2]], [[1.0]], [[1]]))
    *bump, channel = fields
    heat = Bumps(*bump, 5, across).draw(channel, (1, 2, 8, 9))[0, 1].cpu()
    assert heat[4, 3] == 1 and heat.count_nonzero() == 25
    assert heat[4, 4] == pytest.approx(neighbour, abs=1e-6)
    if across == 6:
        actual = [heat[5, 4], heat[4, 5], heat[6, 5]]
        assert actual == pytest.approx([0.236928, 0.056135, 0.003151], abs=1e-6)


@pytest.mark.parametrize("within", [None, (2, 1, 20, 9)])
@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_bumps_equal_stocks_loop(fixed_shapes, within, device, monkeypatch):
    monkeypatch.setattr(backend, "may_read", lambda _: not fixed_shapes)
    x1, y1, x2, y2 = within or (0, 0, 23, 21)
    cells = (torch.rand(2, 12, 2) * torch.tensor([x2 - x1, y2 - y1])).long()
    radii, labels = torch.randint(14, (2, 12)), torch.randint(3, (2, 12))
    heights = torch.tensor([0, 0.9, 1])[torch.randint(3, (2, 12))]
    expected = torch.zeros(2, 3, 21, 23)
    for at in map(tuple, heights.nonzero().tolist()):
        bump = gen_gaussian_target(
            torch.zeros(y2 - y1, x2 - x1), cells[at].tolist(), int(radii[at])
        )
        expected[at[0], labels[at], y1:y2, x1:x2].clamp_(min=bump.clamp(max=heights[at]))
    fields = (values.to(device) for values in (cells + torch.tensor([x1, y1]), radii, heights))
    regions = within and torch.tensor(within, device=device).expand(2, 12, 4)
    actual = Bumps(*fields, 14).draw(labels.to(device), expected.shape, regions)
    assert_close(actual, expected, 1e-6)
    assert (actual.cpu() == 1).equal(expected == 1)
