import pytest
import torch
import torch.nn.functional as F

from mmdet_points.ops import winograd
from tests.helpers import assert_close


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
@pytest.mark.parametrize("size", [(1, 1), (4, 8), (5, 7), (18, 3), (33, 34)])
def test_values_and_gradients_equal_a_convolutions(size, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(winograd, "_CELLS_AT_ONCE", 70)  # so that the batch goes in parts
    shapes = (3, 5, *size), (7, 5, 3, 3), (7,)
    leaves = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    actual, expected = winograd.winograd_conv2d(*leaves), F.conv2d(*leaves, padding=1)
    assert_close(actual, expected, tolerance)
    slope = torch.randn_like(expected)
    for pair in zip(
        *(torch.autograd.grad(y, leaves, slope) for y in (actual, expected)), strict=True
    ):
        assert_close(*pair, tolerance)
