"""Ours against stock's RepPoints, with the same weights, on real images.

On the classic stack, stock runs on its own compiled operators; elsewhere, on our stand-in.
"""

import copy

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import (
    assert_close,
    assert_same_detections,
    build_model,
    load_config,
    losses_of,
    relu_with_a_continuous_slope,
    stock_config,
)

HEAD = "model.bbox_head"
PAIRS = dict(
    moment=("r50_fpn", "moment_r50_fpn-gn_head-gn_1x", {}),
    minmax=("r50_fpn_minmax", "minmax_r50_fpn-gn_head-gn_1x", {}),
    partial_minmax=("r50_fpn_partial_minmax", "partial-minmax_r50_fpn-gn_head-gn_1x", {}),
    box_center=("r50_fpn_box_center", "bbox_r50-center_fpn-gn_head-gn-grid_1x", {}),
    box_anchor=("r50_fpn_box_anchor", "bbox_r50_fpn-gn_head-gn-grid_1x", {}),
    grid_start=("r50_fpn", "moment_r50_fpn-gn_head-gn_1x", {f"{HEAD}.center_init": False}),
    dcn=("r101_fpn_dcn", "moment_r101-dconv-c3-c5_fpn-gn_head-gn_2x", {"model.backbone.depth": 50}),
)


@pytest.fixture(scope="module", params=PAIRS)
def models(request):
    name, stock_name, changes = PAIRS[request.param]
    stock = build_model(stock_config(f"reppoints/reppoints-{stock_name}_coco.py", **changes))
    head = stock.bbox_head
    with torch.no_grad():  # spread points and scores, as training would
        for layer in (head.reppoints_pts_init_out, head.reppoints_pts_refine_out):
            layer.bias.normal_(std=0.2 if head.use_grid_points else 1.5)
        head.reppoints_cls_out.weight *= 5
        if head.transform_method == "moment":
            head.moment_transfer.copy_(torch.tensor([0.3, -0.1]))
    ours = build_model(load_config(f"reppoints_{name}.py", **changes))
    ours.precision = "fp32"  # as mmdet computes, also on a CPU that would train in bf16
    ours.load_state_dict(stock.state_dict(), strict=True)
    return ours, stock


def test_losses_and_gradients(models, photos, monkeypatch):
    monkeypatch.setattr(F, "relu", relu_with_a_continuous_slope)
    ours, stock = models
    actual, expected = (losses_of(model.train(), copy.deepcopy(photos)) for model in models)
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name], 1e-4, name)
    (actual["loss"] + expected["loss"]).backward()
    for name, parameter in stock.named_parameters():
        gradient = ours.get_parameter(name).grad
        assert (gradient is None) == (parameter.grad is None), name
        if gradient is not None:
            assert_close(gradient, parameter.grad, 1e-4, name)


@torch.no_grad()
def test_detections(models, photos):
    for index in range(2):  # one at a time, since stock's depend on the rest of the batch
        single = {key: values[index : index + 1] for key, values in photos.items()}
        actual, expected = (
            model.eval().test_step(copy.deepcopy(single))[0].pred_instances for model in models
        )
        assert_same_detections(actual, expected)
