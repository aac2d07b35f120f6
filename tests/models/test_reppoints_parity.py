"""Ours against stock's RepPoints, with the same weights, on real images.

On the classic stack, stock runs on its own compiled operators; elsewhere, on our stand-in.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.dataset import pseudo_collate

from mmdet_points.cli.running import drop_pretrained
from tests.helpers import (
    STOCK_CONFIGS,
    assert_close,
    build_model,
    load_config,
    losses_of,
    real_data,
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


@pytest.fixture(scope="module")
def batch():
    root = real_data("coco-mini")
    cfg = load_config("reppoints_r50_fpn.py").train_dataloader.dataset
    cfg.update(data_root=str(root), ann_file="annotations/instances_val.json", indices=[0, 3])
    cfg.data_prefix.img = "images"
    cfg.pipeline[2].scale, cfg.pipeline[3].prob = (301, 227), 0.0
    return pseudo_collate(list(map(DATASETS.build(cfg).__getitem__, range(2))))


@pytest.fixture(scope="module", params=PAIRS)
def models(request):
    name, stock_name, changes = PAIRS[request.param]
    cfg = Config.fromfile(STOCK_CONFIGS / "reppoints" / f"reppoints-{stock_name}_coco.py")
    cfg.merge_from_dict(changes)
    drop_pretrained(cfg.model)
    stock = build_model(cfg)
    head = stock.bbox_head
    with torch.no_grad():  # spread points and scores, as training would
        for layer in (head.reppoints_pts_init_out, head.reppoints_pts_refine_out):
            layer.bias.normal_(std=0.2 if head.use_grid_points else 1.5)
        head.reppoints_cls_out.weight *= 5
        if head.transform_method == "moment":
            head.moment_transfer.copy_(torch.tensor([0.3, -0.1]))
    ours = build_model(load_config(f"reppoints_{name}.py", **changes))
    ours.load_state_dict(stock.state_dict(), strict=True)
    return ours, stock


def relu_with_a_continuous_slope(x, inplace=False):
    """ReLU's values. With its own slope, one activation that rounds to the other side of zero
    moves a layer's gradient by 1%, also between two runs of stock on different kernels."""
    smooth = F.softplus(x, beta=20)
    return x.detach().clamp(min=0) + (smooth - smooth.detach())


def test_losses_and_gradients(models, batch, monkeypatch):
    monkeypatch.setattr(F, "relu", relu_with_a_continuous_slope)
    ours, stock = models
    actual, expected = (losses_of(model.train(), copy.deepcopy(batch)) for model in models)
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
def test_detections(models, batch):
    for index in range(2):  # one at a time, since stock's depend on the rest of the batch
        single = {key: values[index : index + 1] for key, values in batch.items()}
        actual, expected = (
            model.eval().test_step(copy.deepcopy(single))[0].pred_instances for model in models
        )
        assert len(actual) == len(expected) > 20
        assert_close(actual.scores, expected.scores, 1e-4)
        # Scores that are nearly tied may swap places.
        described = [torch.cat([d.bboxes, 1000 * d.labels[:, None]], 1) for d in (actual, expected)]
        gaps = (described[0][:, None] - described[1]).abs().amax(2).amin(0)
        assert gaps.max() <= 1e-4 * expected.bboxes.max()
