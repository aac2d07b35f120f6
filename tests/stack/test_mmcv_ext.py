"""mmcv's own wrappers, running on the stand-in."""

import itertools
import sys

import mmcv.ops
import pytest
import torch
import torchvision
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from mmdet.testing import demo_mm_inputs
from mmengine.optim import build_optim_wrapper

from mmdet_points.stack import mmcv_ext
from tests.helpers import (
    assert_close,
    build_model,
    losses_of,
    needs_compiled_mmcv,
    random_boxes,
    stock_config,
)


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


@pytest.mark.parametrize("ratio", [0, 2])
def test_deformable_roi_pooling_is_roi_align_of_each_shifted_bin(stand_in, ratio):
    stand_in()
    rois = torch.cat([torch.randint(2, (6, 1)), random_boxes(6, 40, largest=30) - 6], 1)
    inputs = torch.randn(2, 3, 18, 21), torch.randn(6, 2, 2, 3)

    def by_bins(input, offset):
        sizes, bins = rois[:, 3:] - rois[:, 1:3], []
        for row, column in itertools.product(range(2), range(3)):
            size = sizes / torch.tensor([3, 2])
            start = (
                rois[:, 1:3]
                + size * torch.tensor([column, row])
                + 0.1 * sizes * offset[..., row, column]
            )
            shifted = torch.cat([rois[:, :1], start, start + size], 1)
            bins.append(
                torchvision.ops.roi_align(input, shifted.detach(), 1, 0.5, ratio, aligned=True)
            )
        return torch.cat(bins, 2).view(6, 3, 2, 3)

    def pool(input, offset):
        return mmcv.ops.deform_roi_pool(input, rois, offset, (2, 3), 0.5, ratio, 0.1)

    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    actual, expected, slope = pool(*leaves), by_bins(*leaves), torch.randn(6, 3, 2, 3)
    assert_close(actual, expected, 1e-5)
    gradients = torch.autograd.grad(actual, leaves, slope)
    assert_close(gradients[0], torch.autograd.grad(expected, leaves[0], slope)[0], 1e-5)
    step = 1e-3 * torch.randn_like(inputs[1])
    change = (
        (by_bins(inputs[0], inputs[1] + step) - by_bins(inputs[0], inputs[1] - step)) * slope
    ).sum()
    assert_close(2 * (gradients[1] * step).sum(), change, 0.05)


def test_stocks_dpool_config_takes_a_step(stand_in):
    stand_in()
    slim = {"model.backbone.depth": 18, "model.neck.in_channels": [64, 128, 256, 512]}
    model = build_model(stock_config("dcnv2/faster-rcnn_r50_fpn_mdpool_1x_coco.py", **slim))
    batch = demo_mm_inputs(1, [[3, 64, 96]], num_items=[2])
    losses_of(model, batch)["loss"].backward()
    assert model.roi_head.bbox_roi_extractor.roi_layers[0].offset_fc[-1].weight.grad.any()


def test_deformable_offsets_get_their_own_learning_rate():
    layer = mmcv.ops.DeformConv2dPack(4, 4, 3)
    settings = dict(optimizer=dict(type="SGD", lr=1), paramwise_cfg=dict(dcn_offset_lr_mult=0.1))
    groups = build_optim_wrapper(torch.nn.Sequential(layer), settings).optimizer.param_groups
    assert [group["lr"] for group in groups] == [1, 0.1, 0.1]
