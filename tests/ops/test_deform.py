"""Every backend against torchvision. Without a GPU, Triton's kernels run in its interpreter."""

import pytest
import torch
import torch.nn.functional as F
import torchvision

from mmdet_points.ops import deform_conv2d, deform_linear, deform_portable
from tests.helpers import (
    assert_close,
    needs_compiled_mmcv,
    needs_current_torch,
    needs_gpu,
)

CASES = dict(
    plain={},
    masked=dict(masked=True),
    strided=dict(stride=(2, 1), padding=(0, 2), dilation=(1, 2), masked=True),
    oblong_kernel=dict(kernel=(1, 3), padding=(0, 1)),
    grouped=dict(channels=12, out_channels=9, groups=3),
    groups_that_straddle=dict(channels=12, groups=2, offset_groups=3, masked=True),
    more_channels_than_a_tile=dict(channels=260, out_channels=270, size=(2, 3), kernel=(1, 2)),
    wide_groups=dict(channels=64, groups=2, offset_groups=4, size=(2, 3), masked=True),
    one_cell=dict(size=(1, 1)),
)
TOLERANCE = {torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 3e-2}


def make_case(
    channels=5,
    out_channels=6,
    size=(6, 7),
    kernel=(3, 3),
    groups=1,
    offset_groups=1,
    masked=False,
    **geometry,
):
    geometry = dict(padding=(1, 1)) | geometry
    tensors = dict(
        input=torch.randn(2, channels, *size),
        weight=torch.randn(out_channels, channels // groups, *kernel),
        bias=torch.randn(out_channels),
    )
    out_size = F.conv2d(**tensors, groups=groups, **geometry).shape[2:]
    samples = offset_groups * kernel[0] * kernel[1]
    tensors["offset"] = torch.randn(2, 2 * samples, *out_size) * min(size) / 3
    if masked:
        tensors["mask"] = torch.rand(2, samples, *out_size)
    return tensors, geometry


def results(operator, tensors, geometry, device="cpu"):
    leaves = {name: tensor.detach().to(device).requires_grad_() for name, tensor in tensors.items()}
    output = operator(**leaves, **geometry)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    output.backward(grad.to(output))
    return dict(output=output, **{name: leaf.grad for name, leaf in leaves.items()})


def assert_same(actual, expected, tolerance):
    for name in expected:
        assert_close(actual[name], expected[name], tolerance, name)


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_equal_torchvision(device, case):
    tensors, geometry = make_case(**CASES[case])
    expected = results(torchvision.ops.deform_conv2d, tensors, geometry)
    assert_same(results(deform_conv2d, tensors, geometry, device), expected, 1e-5)


@needs_current_torch
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(device, dtype, autocast):
    # Past column 256, a position held in bf16 would be off by a whole cell.
    tensors, geometry = make_case(size=(1, 300), kernel=(1, 3), padding=(0, 1), masked=True)
    tensors = {name: tensor.to(dtype).float() for name, tensor in tensors.items()}
    expected = results(torchvision.ops.deform_conv2d, tensors, geometry)
    if not autocast:
        tensors = {name: tensor.to(dtype) for name, tensor in tensors.items()}
    operator = torch.autocast(device, dtype, enabled=autocast)(deform_conv2d)
    actual = results(operator, tensors, geometry, device)
    assert actual["output"].dtype == dtype
    assert_same(actual, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("device", ["triton"], indirect=True)
@pytest.mark.parametrize("case", CASES)
def test_the_fused_kernel_equals_torchvision(device, case, monkeypatch):
    """In float32, the tests above only reach the kernel that gathers."""
    monkeypatch.setattr("mmdet_points.ops.deform_triton.fuses", lambda *_: True)
    tensors, geometry = make_case(**CASES[case])
    tensors = {name: tensor.half() for name, tensor in tensors.items()}
    expected = torchvision.ops.deform_conv2d(
        **{n: t.float() for n, t in tensors.items()}, **geometry
    )
    actual = deform_conv2d(**{n: t.to(device) for n, t in tensors.items()}, **geometry)
    assert_close(actual, expected, TOLERANCE[torch.float16])


@pytest.mark.parametrize("device", ["portable_as_on_a_gpu"], indirect=True)
@pytest.mark.parametrize("case", ["plain", "groups_that_straddle"])
def test_working_in_pieces_changes_nothing(device, case, monkeypatch):
    monkeypatch.setattr(deform_portable, "_VALUES_AT_ONCE", 1200)
    tensors, geometry = make_case(**CASES[case])
    expected = results(torchvision.ops.deform_conv2d, tensors, geometry)
    assert_same(results(deform_conv2d, tensors, geometry, device), expected, 1e-5)


@pytest.mark.parametrize("device", ["portable_as_on_a_gpu", "triton"], indirect=True)
def test_a_gpu_keeps_only_the_inputs_for_backward(device):
    table, positions, weight = (
        torch.rand(shape, device=device, requires_grad=True)
        for shape in ((6, 32), (6, 9, 1, 2), (4, 9, 32))
    )
    maps, kept = torch.tensor([[0, 3, 2]] * 6, device=device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape), lambda _: None):
        deform_linear(table, maps, positions, weight)
    assert kept == [table.shape, maps.shape, positions.shape, weight.shape]


@needs_compiled_mmcv
def test_whole_numbered_positions_have_mmcvs_gradients(device):
    from mmcv.ops import deform_conv2d as stock

    tensors, geometry = make_case()
    tensors = dict(tensors, offset=tensors["offset"].round())
    del tensors["bias"]

    def reference(input, offset, weight, padding):
        return stock(input, offset, weight, 1, padding)

    expected = results(reference, tensors, geometry)
    assert_same(results(deform_conv2d, tensors, geometry, device), expected, 1e-5)


def test_slopes_at_whole_numbers_and_far_away(device):
    x = torch.tensor([-1e12, -1, 0, 1, 2, 3, 1e12], device=device, requires_grad=True)
    positions = torch.stack([x, torch.zeros_like(x)], 1).view(-1, 1, 1, 2)
    table = torch.tensor([[1.0], [3.0], [7.0]], device=device)
    maps = torch.tensor([[0, 3, 1]] * 7, device=device)
    values = deform_linear(table, maps, positions, table.new_ones(1, 1, 1))
    values.sum().backward()
    assert values.flatten().tolist() == [0, 0, 1, 3, 7, 0, 0]
    assert x.grad.tolist() == [0, 0, 2, 4, -7, 0, 0]


def test_maps_of_one_table_do_not_leak_into_each_other(device):
    features = [torch.randn(1, 4, *size) for size in ((5, 7), (3, 2), (1, 1))]
    weight = torch.randn(3, 2, 4)
    maps, positions, expected, first_row = [], [], [], 0
    for feature in features:
        size = torch.tensor(feature.shape[:1:-1])
        at = torch.rand(20, 2, 2) * (size + 3) - 2
        samples = F.grid_sample(feature, ((2 * at + 1) / size - 1)[None], align_corners=False)
        expected.append(torch.einsum("cmk,okc->mo", samples[0], weight))
        maps += [[first_row, *size.tolist()]] * 20
        positions.append(at[:, :, None])
        first_row += int(size.prod())
    table = torch.cat([feature[0].flatten(1).T for feature in features])
    arguments = (table, torch.tensor(maps), torch.cat(positions), weight)
    assert_close(deform_linear(*(a.to(device) for a in arguments)), torch.cat(expected), 1e-5)


def test_no_outputs_give_zero_gradients(device):
    table = torch.randn(4, 3, device=device, requires_grad=True)
    weight = torch.randn(2, 9, 3, device=device, requires_grad=True)
    maps = torch.zeros(0, 3, dtype=torch.int32, device=device)
    result = deform_linear(table, maps, table.new_zeros(0, 9, 1, 2), weight)
    result.sum().backward()
    assert result.shape == (0, 2)
    assert not table.grad.any() and not weight.grad.any()


@needs_current_torch
def test_compiles_as_one_graph(device):
    torch._dynamo.reset()
    tensors, geometry = make_case(**CASES["groups_that_straddle"])
    compiler = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(deform_conv2d, fullgraph=True, backend=compiler)
    expected = results(torchvision.ops.deform_conv2d, tensors, geometry)
    assert_same(results(compiled, tensors, geometry, device), expected, 1e-5)


@needs_gpu
def test_replays_in_a_cuda_graph(device):
    def operator(input, offset, weight):
        return deform_conv2d(input, offset, weight, padding=1)

    def case():
        tensors = make_case(channels=64, out_channels=64)[0]
        return {name: tensors[name] for name in ("input", "offset", "weight")}

    sample = tuple(tensor.cuda().requires_grad_() for tensor in case().values())
    graphed = torch.cuda.make_graphed_callables(operator, sample)
    tensors = case()
    expected = results(torchvision.ops.deform_conv2d, tensors, dict(padding=1))
    assert_same(results(lambda **t: graphed(*t.values()), tensors, {}, "cuda"), expected, 1e-5)


def test_wrong_shapes_name_both_sides():
    tensors, geometry = make_case()
    with pytest.raises(ValueError, match=r"\(2, 18, 4, 5\), got \(2, 18, 6, 7\)"):
        deform_conv2d(**tensors)
    with pytest.raises(ValueError, match="does not split an input of 5 channels"):
        deform_conv2d(**dict(tensors, weight=torch.randn(6, 4, 3, 3)), **geometry)
