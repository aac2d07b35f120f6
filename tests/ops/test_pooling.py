from functools import reduce

import mmcv.ops
import pytest
import torch

from mmdet_points.ops import center_pool, corner_pool
from tests.helpers import needs_current_torch

DIRECTIONS = ["top", "bottom", "left", "right"]


def naive(x, direction):
    """A loop in which the nearest of tied cells wins."""
    axis = 2 if direction in ("top", "bottom") else 3
    step = -1 if direction in ("top", "left") else 1
    pooled = []
    for line in x.unbind(axis)[::step]:
        pooled.append(torch.where(line >= pooled[-1], line, pooled[-1]) if pooled else line)
    return torch.stack(pooled[::step], axis)


def with_gradient(pool, x, direction):
    x = x.clone().requires_grad_()
    pooled = pool(x, direction)
    pooled.backward(torch.arange(pooled.numel()).view(pooled.shape).remainder(7).to(x))
    return pooled.detach().float().cpu(), x.grad.float().cpu()


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("shape", [(2, 3, 5, 7), (1, 70, 1, 4), (3, 1, 9, 1)])
def test_equals_a_loop_and_mmcv_with_ties(device, direction, shape):
    x = torch.randint(-2, 2, shape).float()
    actual = with_gradient(corner_pool, x.to(device), direction)
    for reference in (naive, lambda x, direction: mmcv.ops.CornerPool(direction)(x)):
        torch.testing.assert_close(actual, with_gradient(reference, x, direction), rtol=0, atol=0)


def test_a_long_run_of_half_precision_gradients_adds_up(device):
    """Summed in bf16, ones would stop counting at 256."""
    x = torch.zeros(1, 1, 1, 320, dtype=torch.bfloat16, device=device)
    x[..., 0] = 1
    corner_pool(x.requires_grad_(), "right").sum().backward()
    assert x.grad.flatten().tolist() == [320] + [0] * 319


def test_worked_numbers():
    x = torch.tensor([[[[1.0, 5, 2], [4, 0, 3], [2, 1, 6]]]])
    top, left = corner_pool(x, "top"), corner_pool(x, "left")
    assert top.flatten().tolist() == [4, 5, 6, 4, 1, 6, 2, 1, 6]
    assert left.flatten().tolist() == [5, 5, 2, 4, 3, 3, 6, 6, 6]
    assert center_pool(x).flatten().tolist() == [9, 10, 11, 8, 9, 10, 10, 11, 12]


def test_center_pooling_equals_a_loop_with_ties_and_four_scans_without():
    def loop(x, _):
        best = []
        for axis, values in zip((2, 3), x, strict=True):
            lines = values.split(1, axis)
            best.append(reduce(lambda held, line: torch.where(line > held, line, held), lines))
        return sum(best)

    def scans(x, _):
        return naive(naive(x[0], "top"), "bottom") + naive(naive(x[1], "left"), "right")

    shape = (2, 2, 3, 5, 7)
    for x, reference in ((torch.randint(-2, 2, shape).float(), loop), (torch.randn(shape), scans)):
        actual = with_gradient(lambda x, _: center_pool(*x), x, None)
        torch.testing.assert_close(actual, with_gradient(reference, x, None), rtol=0, atol=0)


@needs_current_torch
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_compiles_in_half_precision(device, dtype):
    torch._dynamo.reset()
    x = torch.randint(-9, 9, (2, 4, 6, 5)).float()
    compiled = torch.compile(corner_pool, fullgraph=True, backend="aot_eager")
    actual = with_gradient(compiled, x.to(device, dtype), "left")
    torch.testing.assert_close(actual, with_gradient(naive, x, "left"), rtol=0, atol=0)
