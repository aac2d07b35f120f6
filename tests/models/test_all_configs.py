"""What every shipped config must survive. A new config is covered by being in configs/."""

import copy

import numpy as np
import pytest
import torch
from mmcv.transforms import Compose
from mmdet.registry import MODELS
from mmengine.analysis import FlopAnalyzer
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper

from mmdet_points.models.coders.triplets import TripletCoder
from tests.helpers import (
    CONFIGS,
    TINY_CONFIGS,
    assert_close,
    build_model,
    load_config,
    losses_of,
    make_batch,
    needs_current_torch,
    random_boxes,
)

BOX = [8, 12, 40, 50]
WITHOUT_AREA = [[20, 20, 20, 20], [24, 5, 24, 57], [3, 31, 45, 31]]
ON_THE_EDGE = [[-10, 5, 10, 30], [54, 20, 74, 50], [0, 0, 64, 64], [20, 54, 40, 74]]
OVER_THE_EDGE = [[-30, 5, 4, 30], [56, 20, 108, 50], [-50, -50, 150, 150], [90, 90, 99, 99]]
BATCHES = dict(
    empty=lambda: [((64, 64), [])] * 2,
    one_empty_of_two=lambda: [((64, 64), []), ((64, 64), [BOX])],
    crowded=lambda: [((128, 128), random_boxes(500, 120, largest=30))],
    edges=lambda: [((64, 64), ON_THE_EDGE), ((64, 64), OVER_THE_EDGE)],
    one_small_image=lambda: [((64, 64), [BOX])],
    mixed_sizes=lambda: [((70, 45), [BOX]), ((33, 101), [[60, 2, 99, 30]])],
)


# Many configs share their head. Each meets the edge cases once.
MODELS_BY_CONFIG = {name: load_config(name).model for name in reversed(CONFIGS)}
DISTINCT_HEADS = {
    repr({**model, "backbone": None, "neck": None}): name
    for name, model in MODELS_BY_CONFIG.items()
}
ANY_SCORE = {"model.test_cfg.score_thr": 0.0}
# Untrained corners favour different classes, match nothing, and have no centre between them.
ANY_PAIR = dict(matching_threshold=99, max_disagreement=99, max_overhang=None, center_check=False)


@pytest.fixture(scope="module", params=sorted(DISTINCT_HEADS.values()))
def model(request):
    return build_model(slimmed(request.param))


def slimmed(name):
    cfg = load_config(name, **ANY_SCORE)
    backbone = cfg.model.backbone
    if backbone.type == "StackedHourglass":
        backbone.update(downsample_times=1, stage_channels=[32, 32], stage_blocks=[1, 1])
        cfg.model.data_preprocessor.pad_size_divisor = 32
    elif backbone.get("depth", 0) > 18:
        indices = backbone.get("out_indices", range(4))
        cfg.model.backbone = dict(type="ResNet", depth=18, base_channels=16, out_indices=indices)
        widths = [16 * 2**index for index in indices]
        cfg.model.neck.in_channels = widths if len(widths) > 1 else widths[0]
    if cfg.model.get("neck", {}).get("type") in ("FPN", "MatrixNeck") and "_tiny" not in name:
        cfg.model.neck.out_channels = 64
        cfg.model.bbox_head.update(in_channels=64, feat_channels=64)
    if cfg.model.bbox_head.type == "FastRepPointsHead":
        cfg.model.bbox_head.point_feat_channels = 64
    return cfg


@pytest.fixture(scope="module")
def last_backbone():
    return {}


@pytest.mark.parametrize("name", sorted(CONFIGS, key=lambda n: repr(MODELS_BY_CONFIG[n].backbone)))
def test_the_whole_model_takes_a_step_and_predicts(name, last_backbone, monkeypatch):
    """Configs that name the same backbone share one, which trains for the first of them."""
    cfg = load_config(name, **ANY_SCORE)
    key, build = repr(cfg.model.backbone), MODELS.build
    if key in last_backbone:
        frozen = last_backbone[key].requires_grad_(False)
        monkeypatch.setattr(
            MODELS, "build", lambda part: frozen if repr(part) == key else build(part)
        )
    model = build_model(cfg).train()
    last_backbone.clear()
    last_backbone[key] = model.backbone

    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    # An hourglass shrinks them to one cell, and BatchNorm on two values makes gradients overflow.
    empty = [((64, 64), [])] * (2 if "_hg" in name else 1)
    wrapper.backward(losses_of(model, make_batch(((64, 64), [BOX]), *empty))["loss"])
    assert_every_weight_has_a_gradient(model)
    wrapper.step()
    model.zero_grad()
    assert not wrapper.has_skipped
    with torch.no_grad():
        found = model.eval().test_step(make_batch(((64, 64), [])))[0].pred_instances
    assert found.bboxes.isfinite().all() and found.bboxes.shape == (len(found.scores), 4)


def assert_every_weight_has_a_gradient(model):
    """One without would stall the other processes of a distributed run."""
    for name, parameter in model.named_parameters():
        assert not parameter.requires_grad or parameter.grad.sum().isfinite(), name


@pytest.mark.parametrize("case", BATCHES)
def test_losses_and_gradients_are_finite(model, case):
    model.train().zero_grad()
    losses = losses_of(model, make_batch(*BATCHES[case]()))
    losses["loss"].backward()
    assert all(0 <= loss < torch.inf for loss in losses.values()) and losses["loss"] > 0
    assert_every_weight_has_a_gradient(model)


@torch.no_grad()
@pytest.mark.parametrize("boxes", [[], [BOX]], ids=["alone", "beside_an_object"])
def test_boxes_without_area_are_no_objects(model, boxes):
    expected = losses_of(model.train(), make_batch(((64, 64), boxes)))
    actual = losses_of(model, make_batch(((64, 64), boxes + WITHOUT_AREA)))
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=0)  # sums run in another order


@torch.no_grad()
def test_an_object_on_or_over_the_edge_is_trained_on(model):
    nothing = sum(
        loss > 0 for loss in losses_of(model.train(), make_batch(((64, 64), []))).values()
    )
    for box in ON_THE_EDGE[:2] + OVER_THE_EDGE[:2]:
        losses = losses_of(model, make_batch(((64, 64), [box])))
        assert sum(loss > 0 for loss in losses.values()) > nothing, box


@torch.no_grad()
@pytest.mark.parametrize("config", sorted(DISTINCT_HEADS.values()))
def test_a_prediction_does_not_depend_on_the_batch(config):
    cfg = slimmed(config)
    if "pairs" in cfg.model.test_cfg:
        cfg.model.bbox_head.num_classes = 1
        cfg.model.test_cfg.update(ANY_PAIR)
    model = build_model(cfg)
    batch = make_batch(((70, 45), []), ((33, 101), []))
    together = model.eval().test_step(copy.deepcopy(batch))[0].pred_instances
    alone = model.test_step({key: values[:1] for key, values in batch.items()})[0].pred_instances
    assert len(alone) and (alone.bboxes >= 0).all() and (alone.bboxes[:, 2] <= 45).all()
    for name, values in alone.items():
        assert_close(together[name], values, 1e-6, name)


@needs_current_torch
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", TINY_CONFIGS)
def test_mixed_precision_keeps_losses_and_coordinates_in_float32(name, precision):
    batch = make_batch(((64, 96), [BOX]), ((64, 64), ON_THE_EDGE))
    model = build_model(load_config(name, **ANY_SCORE))
    expected = losses_of(model, batch)
    model.precision = precision
    actual = losses_of(model, batch)
    assert {loss.dtype for loss in actual.values()} == {torch.float32} and actual != expected
    assert_close(actual["loss"], expected["loss"], 0.1)
    with torch.no_grad():
        assert model.eval().test_step(batch)[0].pred_instances.bboxes.dtype == torch.float32


@pytest.mark.parametrize("name", CONFIGS)
def test_pipelines_hand_over_uint8(name, shapes):
    cfg = load_config(name)
    record = dict(
        img_path=str(shapes / "images" / "00000.jpg"), instances=[], landmarks={}, mirror_orders={}
    )
    record.update(camera=np.eye(3, 4), cuboids=np.zeros((0, 7)), alphas=np.zeros(0))
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        assert Compose(loader.dataset.pipeline)(dict(record))["inputs"].dtype == torch.uint8


@torch.no_grad()
@pytest.mark.parametrize("name", [n for n in TINY_CONFIGS if n.startswith(("reppoints", "lsnet"))])
def test_tta_gives_mirrored_results_for_a_mirrored_image(name):
    cfg = load_config(name, **ANY_SCORE)
    views = Compose([dict(cfg.tta_pipeline[1], scales=[(96, 64), (192, 128)])])
    model = MODELS.build(dict(cfg.tta_model, module=build_model(cfg))).eval()
    image = torch.randint(256, (64, 96, 3), dtype=torch.uint8)
    plain, mirrored = (
        model.test_step(pseudo_collate([views(dict(img=pixels.numpy(), ori_shape=(64, 96)))]))[0]
        for pixels in (image, image.flip(1))
    )
    plain, mirrored = plain.pred_instances[:10], mirrored.pred_instances[:10]
    x1, y1, x2, y2 = mirrored.bboxes.T
    assert_close(torch.stack([96 - x2, y1, 96 - x1, y2], 1), plain.bboxes, 1e-5)
    orders = model.module.bbox_head.mirror_orders or dict(points=slice(None))
    for field, order in orders.items():
        assert_close(96 - mirrored[field][:, order, 0], plain[field][..., 0], 1e-5, field)


@pytest.mark.parametrize("name", [name for name in CONFIGS if name.startswith("triplets")])
def test_the_canvas_is_the_one_that_the_triplets_coder_expects(name):
    model = MODELS_BY_CONFIG[name]
    coder = TripletCoder(**model.bbox_head.get("coder", {}))
    assert coder.pad_shortfall == model.data_preprocessor.pad_shortfall


@pytest.mark.parametrize("name", [name for name in TINY_CONFIGS if name.endswith("tiny.py")])
def test_mmdets_flop_counter_sees_the_backbone_and_the_head(name):
    model = build_model(load_config(name)).eval()
    counter = FlopAnalyzer(model, torch.randn(1, 3, 64, 64))
    counter.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    assert counter.total() > counter.total("backbone") + counter.total("neck") > 0
