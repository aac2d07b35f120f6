"""timm's models as backbones, and under every shipped config. Nothing is downloaded."""

import math
import random

import huggingface_hub.constants
import pytest
import safetensors.torch
import timm
import torch
from mmdet.registry import MODELS
from mmengine.optim import build_optim_wrapper

from mmdet_points.errors import UserError
from mmdet_points.models.backbones import TimmBackbone
from mmdet_points.models.features import IMAGE
from mmdet_points.runs import Draft
from mmdet_points.runs.backbones import use_backbone
from mmdet_points.stack.weights import drop_pretrained
from tests.helpers import CONFIGS, STOCK_CONFIGS, assert_close, losses_of, make_batch

SWIN, PATCH_14 = "swin_tiny_patch4_window7_224", "eva02_tiny_patch14_224"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


def drafted(config, name="test_resnet", **options):
    draft = Draft(str(config), options)
    use_backbone(draft, name)
    return draft


def from_file(name, file):
    backbone = TimmBackbone(name, init_cfg=dict(type="Pretrained", checkpoint=str(file)))
    backbone.init_weights()
    return backbone.eval()


def saved(name, file):
    torch.manual_seed(1)
    model = timm.create_model(name).eval()
    safetensors.torch.save_file(model.state_dict(), file)
    return model


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit", SWIN, PATCH_14])
def test_any_size_gives_the_declared_maps_and_every_weight_learns(name):
    backbone, sizes = TimmBackbone(name), random.Random(name)
    for height, width in [(63, 127), (sizes.randrange(33, 130), sizes.randrange(225, 260))]:
        maps = backbone(torch.randn(2, 3, height, width))
        assert [tuple(values.shape) for values in maps] == [
            (2, channels, math.ceil(height / stride), math.ceil(width / stride))
            for channels, stride in backbone.output_shapes(IMAGE)
        ]
    sum(values.square().mean() for values in maps).backward()
    assert all(weight.grad is not None for weight in backbone.parameters())


def test_a_cell_lies_over_its_pixels_whatever_the_patch():
    backbone, seen = TimmBackbone(PATCH_14, strides=[16]), []
    backbone.trunk.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    images = torch.zeros(1, 3, 127, 255)
    images[..., 96:112, 224:240] = 1
    backbone(images)
    patches = torch.nn.functional.avg_pool2d(seen[0], 14)[0, 0]
    assert (patches > 0.01).nonzero().tolist() == [[6, 14]]


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
def test_a_local_file_gives_the_features_of_the_whole_model(name, tmp_path):
    model, images = saved(name, tmp_path / "w.safetensors"), torch.randn(1, 3, 160, 160)
    actual = from_file(name, tmp_path / "w.safetensors").trunk(images)[-1]
    expected = model.forward_intermediates(images, indices=1, intermediates_only=True)[0]
    assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize("other", ["test_vit", "resnet10t"])
def test_a_file_of_another_model_is_refused(other, tmp_path):
    saved(other, tmp_path / "w.safetensors")
    with pytest.raises(UserError, match="does not hold the weights of timm's test_resnet"):
        from_file("test_resnet", tmp_path / "w.safetensors")


def test_offline_the_message_says_how_to_name_a_file():
    backbone = TimmBackbone("test_resnet", init_cfg=dict(type="Pretrained"))
    with pytest.raises(UserError, match=r"Could not download.*init_cfg.checkpoint=FILE"):
        backbone.init_weights()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("convnext_tiyn", "Did you mean convnext_tiny"),
        ("resnet18.tv", "It has: .*resnet18.tv_in1k"),
        ("hf-hub:timm/resnet18.a1_in1k", "no model named"),
        ("local-dir:resnet18", "no model named"),
        (None, "no model named"),
    ],
)
def test_only_names_in_timms_registry_reach_it(name, message, monkeypatch):
    calls = []
    monkeypatch.setattr(timm, "create_model", lambda *args, **_: calls.append(args))
    with pytest.raises(UserError, match=message):
        TimmBackbone(name)
    assert not calls


def test_a_model_that_cannot_serve_is_refused():
    with pytest.raises(UserError, match="tile an input of any size"):
        TimmBackbone("levit_128s")
    with pytest.raises(UserError, match=r"\[32, 64\] are needed.*\[2, 4, 8, 16, 32\]"):
        TimmBackbone("test_resnet", strides=[32, 64])


@pytest.mark.parametrize("norm_eval", [False, True])
def test_norm_eval_keeps_the_statistics(norm_eval):
    backbone = TimmBackbone("test_resnet", norm_eval=norm_eval).train()
    backbone(torch.rand(2, 3, 32, 32))
    assert backbone.trunk.bn1.running_mean.any() != norm_eval


@pytest.fixture(scope="module")
def stepped():
    return set()


@pytest.mark.parametrize("config", CONFIGS)
def test_the_name_is_all_that_a_config_needs(config, stepped):
    """Each is built. The first with its kinds of neck and head also takes a step and predicts."""
    cfg = drafted(config, **{"model.precision": "fp32"}).cfg
    assert cfg.model.backbone.init_cfg == dict(type="Pretrained")
    drop_pretrained(cfg.model)
    model = MODELS.build(cfg.model)
    assert model.data_preprocessor.bgr_to_rgb
    assert model.data_preprocessor.mean.flatten().tolist() == [127.5] * 3
    kind = type(model.neck), type(model.bbox_head), cfg.model.neck.get("deformable")
    if kind in stepped:
        return
    stepped.add(kind)
    model.init_weights()
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    batch = make_batch(((64, 64), [[8, 12, 40, 50]]), ((64, 64), []))
    wrapper.backward(losses_of(model.train(), batch)["loss"])
    assert all(weight.grad.isfinite().all() for weight in model.backbone.parameters())
    with torch.no_grad():
        found = model.eval().test_step(make_batch(((70, 45), [])))[0].pred_instances
    assert found.bboxes.isfinite().all()


def test_the_users_values_win():
    options = {
        "model.backbone.norm_eval": True,
        "model.backbone.init_cfg.checkpoint": "mine.pth",
        "model.data_preprocessor.bgr_to_rgb": False,
        "model.data_preprocessor.std": [1, 2, 3],
        "model.bbox_head.in_channels": 7,
    }
    draft = drafted("centernet_dla34", "resnet18", **options)
    assert {key: draft.get(key) for key in options} == options
    assert draft.get("model.data_preprocessor.mean") == [103.53, 116.28, 123.675]
    with pytest.raises(UserError, match="in_channels is 7"):
        MODELS.build(draft.cfg.model)


@pytest.mark.parametrize(
    ("config", "options", "is_frozen"),
    [
        ("reppoints_r50_fpn", {}, True),
        ("reppoints_r50_fpn", {"model.backbone.init_cfg": None}, False),
        ("centernet_dla34", {}, False),
        ("centernet_dla34", {"train_dataloader.batch_size": 2}, True),
    ],
)
def test_pretrained_statistics_are_frozen_for_small_batches(config, options, is_frozen):
    assert drafted(config, **options).get("model.backbone.norm_eval") is is_frozen


@pytest.mark.parametrize(("config", "share"), [("centernet_tiny", 0.1), ("reppoints_r18_fpn", 1)])
def test_a_rate_for_random_weights_is_lowered_for_the_trunk(config, share):
    cfg = drafted(config).cfg
    model = MODELS.build(cfg.model)
    groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}
    trunk, head = (next(part.parameters()) for part in (model.backbone, model.bbox_head))
    assert rates[trunk] == pytest.approx(share * rates[head])


def test_a_config_may_name_the_backbone_itself(tmp_path):
    (tmp_path / "mine.py").write_text(
        '_base_ = "mmdet_points::matrixnet_centers_tiny.py"\n'
        'model = dict(backbone=dict(_delete_=True, type="TimmBackbone", name="test_vit"))\n'
    )
    model = MODELS.build(drafted(tmp_path / "mine.py", None).cfg.model)
    assert model.backbone.strides == [8, 16, 32]
    assert model.data_preprocessor.std.flatten().tolist() == [127.5] * 3


def test_mmdetections_detectors_are_refused():
    with pytest.raises(UserError, match="is a RetinaNet"):
        drafted(STOCK_CONFIGS / "retinanet/retinanet_r50_fpn_1x_coco.py")
