"""mmcv's own wrappers, running on the stand-in."""

import sys

import mmcv.ops
import pytest
import torch
import torchvision
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from mmdet_points.stack import mmcv_ext
from tests.helpers import assert_close, needs_compiled_mmcv, random_boxes


@pytest.fixture
def stand_in(monkeypatch):
    """Call it to put mmcv's wrappers on the stand-in, also where mmcv is compiled."""

    def switch():
        for name, module in list(sys.modules.items()):
            if name.startswith("mmcv.ops.") and hasattr(module, "ext_module"):
                monkeypatch.setattr(module, "ext_module", mmcv_ext.stand_in())

    return switch


def with_gradients(function, *inputs):
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    output = function(*leaves)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return [output, *torch.autograd.grad(output, leaves, grad)]


def assert_same_function(actual, expected, *inputs):
    for pair in zip(
        with_gradients(actual, *inputs), with_gradients(expected, *inputs), strict=True
    ):
        assert_close(*pair, 1e-5)


def test_deformable_convolution_v1(stand_in):
    stand_in()
    geometry = (2, 1), (1, 2), (1, 2)
    assert_same_function(
        lambda *tensors: mmcv.ops.deform_conv2d(*tensors, *geometry, 2, 2),
        lambda *tensors: torchvision.ops.deform_conv2d(*tensors, None, *geometry),
        *(torch.randn(shape) for shape in ((2, 4, 7, 6), (2, 36, 4, 6), (6, 2, 3, 3))),
    )


@pytest.mark.parametrize("has_bias", [False, True])
def test_deformable_convolution_v2(stand_in, has_bias):
    stand_in()
    shapes = [(2, 4, 7, 6), (2, 18, 4, 3), (2, 9, 4, 3), (6, 4, 3, 3), (6,)][: 4 + has_bias]
    assert_same_function(
        lambda x, o, m, w, b=None: mmcv.ops.modulated_deform_conv2d(x, o, m, w, b, 2, 1),
        lambda x, o, m, w, b=None: torchvision.ops.deform_conv2d(x, o, w, b, 2, 1, 1, m),
        *map(torch.randn, shapes),
    )


def test_roi_align(stand_in):
    stand_in()
    rois = torch.cat([torch.randint(2, (5, 1)), random_boxes(5, 20)], 1)
    assert_same_function(
        lambda x: mmcv.ops.roi_align(x, rois, (3, 2), 0.5, 0, "avg", True),
        lambda x: torchvision.ops.roi_align(x, rois, (3, 2), 0.5, 0, True),
        torch.randn(2, 3, 12, 14),
    )


def test_focal_loss(stand_in):
    stand_in()
    labels = torch.tensor([0, 2, 3, 3, 1])  # 3 is background
    is_label = torch.nn.functional.one_hot(labels)[:, :3]
    assert_same_function(
        lambda x: mmcv.ops.sigmoid_focal_loss(x, labels, 1.5, 0.3, None, "none"),
        lambda x: py_sigmoid_focal_loss(x, is_label, None, 1.5, 0.3, "none"),
        torch.randn(5, 3) * 3,
    )


def test_nms_counts_end_pixels_with_an_offset(stand_in):
    stand_in()
    boxes, scores = torch.tensor([[0.0, 0, 1, 1], [1, 0, 2, 1]]), torch.tensor([0.5, 0.9])
    assert mmcv.ops.nms(boxes, scores, 0.3)[1].tolist() == [1, 0]
    assert mmcv.ops.nms(boxes, scores, 0.3, offset=1)[1].tolist() == [1]
    detections, _ = mmcv.ops.soft_nms(boxes, scores, offset=1)  # they share 2 pixels of 6
    assert_close(detections, torch.tensor([[1, 0, 2, 1, 0.9], [0, 0, 1, 1, 0.5 * 2 / 3]]), 1e-6)


@needs_compiled_mmcv
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("method", [None, "naive", "linear", "gaussian"])
def test_suppression_equals_compiled_mmcv(stand_in, method, offset):
    boxes, scores = random_boxes(300, 100), torch.rand(300)

    def suppress():
        if method is None:
            return mmcv.ops.nms(boxes, scores, 0.4, offset)
        return mmcv.ops.soft_nms(boxes, scores, 0.4, min_score=0.05, method=method, offset=offset)

    expected, expected_kept = suppress()
    stand_in()
    actual, kept = suppress()
    assert kept.equal(expected_kept)
    torch.testing.assert_close(actual, expected)


def test_other_operators_name_themselves_and_the_remedy(stand_in):
    stand_in()
    with pytest.raises(NotImplementedError, match=r"box_iou_rotated .*mim install mmcv"):
        mmcv.ops.box_iou_rotated(torch.rand(1, 5), torch.rand(1, 5))
    with pytest.raises(NotImplementedError, match="pool_mode='max'"):
        mmcv.ops.roi_align(torch.rand(1, 1, 4, 4), torch.zeros(1, 5), 2, 1.0, 0, "max")
