import copy

import pytest
import torch
from mmengine.analysis import FlopAnalyzer
from torch import nn

from mmdet_points.models.layers import shortcuts
from mmdet_points.models.suppression import suppress
from mmdet_points.ops import backend
from tests.helpers import DEVICE, assert_close, random_boxes


def with_shortcuts(layer):
    faster = copy.deepcopy(layer)
    shortcuts.add_shortcuts(faster)
    return faster


@pytest.mark.parametrize(
    "options", [{}, dict(stride=2), dict(dilation=2), dict(groups=2), dict(padding_mode="reflect")]
)
def test_a_convolution_keeps_its_results(options):
    conv, x = nn.Conv2d(128, 130, 3, padding=1, **options), torch.randn(1, 128, 31, 35)
    actual, expected = with_shortcuts(conv)(x), conv(x)
    assert_close(actual, expected, 1e-5)
    assert actual.equal(expected) == bool(options)


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_group_norm_in_half_precision_is_float32s_rounded(dtype):
    norm = nn.GroupNorm(4, 12).to(DEVICE)
    for values in norm.parameters():
        values.normal_()
    x = (300 * torch.randn(2, 12, 9, 7, device=DEVICE) + 900).to(
        dtype, memory_format=torch.channels_last
    )
    actual = with_shortcuts(norm)(x)
    assert actual.dtype == dtype and actual.is_contiguous(memory_format=torch.channels_last)
    assert_close(actual, norm(x.float()), torch.finfo(dtype).eps)


@pytest.mark.skipif(bool(backend.TRITON_OBSTACLE), reason=str(backend.TRITON_OBSTACLE))
def test_the_kernel_suppresses_as_mmcv_does_even_at_the_threshold(monkeypatch):
    boxes = torch.stack([random_boxes(60, 40) for _ in range(2)])
    boxes[0, :2] = torch.tensor([[100, 100, 104, 104], [100, 100, 104, 102]])
    scores = torch.rand(2, 60) / 2
    scores[0, :2] = torch.tensor([0.9, 0.8])
    found = dict(bboxes=boxes, scores=scores, labels=(torch.arange(60) // 30).expand(2, -1))
    settings = dict(type="nms", iou_threshold=0.5), 50, 0.05
    expected = suppress(found, *settings)
    monkeypatch.setattr(backend, "use_triton", lambda _: True)
    actual = suppress({name: values.to(DEVICE) for name, values in found.items()}, *settings)
    is_found = expected["scores"] > 0
    assert actual["scores"].cpu().equal(expected["scores"]) and expected["scores"][0, 1] == 0.8
    assert actual["bboxes"].cpu()[is_found].equal(expected["bboxes"][is_found])


def test_tracers_see_the_plain_convolution():
    layers, x = (
        with_shortcuts(nn.Sequential(nn.Conv2d(128, 128, 3, padding=1))),
        torch.randn(1, 128, 32, 32),
    )
    assert FlopAnalyzer(layers, x).total() == 9 * 128 * x.numel()
    assert_close(torch.fx.symbolic_trace(layers)(x), layers(x), 1e-5)
