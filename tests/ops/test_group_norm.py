import pytest
import torch
import torch.nn.functional as F

from mmdet_points.ops import group_norm
from tests.helpers import assert_close, needs_current_torch

# Shapes and numbers of groups.
CASES = dict(
    plain=((2, 12, 9, 7), 4),
    one_cell=((3, 8, 1, 1), 2),
    wide_groups_across_tiles=((1, 78, 3, 5), 3),
    more_cells_than_one_round_of_slices=((1, 4, 47, 45), 4),
)


def make_case(shape, dtype, device):
    """Values whose squares overflow fp16, with another mean in each channel of each image."""
    means = 900 + 200 * torch.randn(*shape[:2], 1, 1)
    input = (300 * torch.randn(shape) + means).to(device, dtype, memory_format=torch.channels_last)
    return input, *torch.randn(2, shape[1], device=device)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("case", CASES)
def test_half_precision_is_float32s_rounded(device, case, dtype):
    shape, groups = CASES[case]
    input, weight, bias = make_case(shape, dtype, device)
    actual = group_norm(input, groups, weight, bias, 1e-3)
    assert actual.dtype == dtype and actual.is_contiguous(memory_format=torch.channels_last)
    expected = F.group_norm(input.float(), groups, weight, bias, 1e-3)
    assert_close(actual, expected, torch.finfo(dtype).eps)


def test_autocast_and_another_layout_change_nothing(device):
    input, weight, bias = make_case((2, 12, 9, 7), torch.bfloat16, device)
    expected = group_norm(input, 4, weight, bias)
    with torch.autocast(device, torch.bfloat16):
        assert group_norm(input, 4, weight, bias).equal(expected)
    assert_close(group_norm(input.contiguous(), 4, weight, bias), expected, 2**-7)


def test_a_constant_map_gives_the_bias(device):
    input, weight, bias = make_case((1, 8, 3, 3), torch.float16, device)
    actual = group_norm(torch.zeros_like(input), 2, weight, bias)
    assert_close(actual, bias[None, :, None, None].expand_as(actual), 2**-10)


def test_gradients_and_float32_are_left_to_pytorch():
    input, weight, bias = make_case((2, 12, 9, 7), torch.bfloat16, "cpu")
    assert group_norm(input.float(), 4).equal(F.group_norm(input.float(), 4))
    assert group_norm(input, 4, weight.requires_grad_(), bias).requires_grad


@needs_current_torch
def test_compiles_as_one_graph(device):
    torch._dynamo.reset()
    input, weight, bias = make_case((2, 12, 9, 7), torch.bfloat16, device)
    compiled = torch.compile(group_norm, fullgraph=True, backend="aot_eager")
    assert_close(compiled(input, 4, weight, bias), group_norm(input, 4, weight, bias), 2**-7)


def test_wrong_shapes_name_both_sides():
    input, weight, bias = make_case((2, 12, 9, 7), torch.bfloat16, "cpu")
    with pytest.raises(ValueError, match=r"12 channels .* got shapes \(11,\) and \(12,\)"):
        group_norm(input, 4, weight[1:], bias)
