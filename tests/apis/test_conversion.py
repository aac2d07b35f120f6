"""No published file is at hand. Stock's models are built here, and the authors' are modules with
the names that their code gives."""

import json

import cv2
import pytest
import torch
from mmdet.apis import inference_detector
from mmdet.registry import MODELS

from mmdet_points import Inferencer
from mmdet_points.apis.foreign_keys import DEAD, origin_of
from mmdet_points.datasets.synthetic import CLASSES, draw_scene
from tests.helpers import (
    assert_same_detections,
    build_model,
    load_config,
    logged,
    run_command,
    stock_config,
)

STOCK = dict(
    centernet_r18_dcn=("centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py", {}),
    reppoints_r18_fpn=(
        "reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py",
        {
            "model.backbone.depth": 18,
            "model.neck.in_channels": [64, 128, 256, 512],
            "model.bbox_head.stacked_convs": 3,
        },
    ),
)


@pytest.fixture
def stock_centernet(tmp_path):
    cfg = stock_config(STOCK["centernet_r18_dcn"][0], **{"model.bbox_head.num_classes": 4})
    model = build_model(cfg)
    for module in model.modules():
        module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(1, 3, 128, 128), mode="tensor")
    model.cfg = cfg
    torch.save(
        dict(state_dict=model.state_dict(), meta=dict(CLASSES=CLASSES)), tmp_path / "stock.pth"
    )
    return model.eval()


def test_stocks_centernet_predicts_as_before_with_its_own_normalisation(
    stock_centernet, shapes, tmp_path
):
    run_command(
        "convert", "centernet_r18_dcn.py", tmp_path / "stock.pth", "--out", tmp_path / "ours.pth"
    )
    inferencer, image = (
        Inferencer(tmp_path / "ours.pth", "cpu", min_score=0),
        cv2.resize(draw_scene(0), (410, 130)),
    )
    inferencer.model.bbox_head.test_cfg.clip = False
    expected = inference_detector(stock_centernet, image).pred_instances
    assert_same_detections(inferencer(image)[0].detections, expected)
    assert inferencer.meta["classes"] == list(CLASSES)

    one_image = ("--cfg-options", "test_dataloader.dataset.indices=1")
    with logged() as lines:
        run_command(
            "test",
            "centernet_r18_dcn.py",
            tmp_path / "ours.pth",
            "--data",
            shapes,
            "--work-dir",
            tmp_path,
            *one_image,
        )
    assert any("bgr_to_rgb: False -> True" in line for line in lines)
    assert "coco/bbox_mAP" in json.loads((tmp_path / "metrics.json").read_text())


def test_stocks_reppoints_converts_and_an_unmatched_key_is_an_error(tmp_path):
    name, changes = STOCK["reppoints_r18_fpn"]
    weights = MODELS.build(stock_config(name, **changes).model).state_dict()
    torch.save(weights, tmp_path / "stock.pth")
    command = ("convert", "reppoints_r18_fpn.py", tmp_path / "stock.pth", "--out")
    run_command(*command, tmp_path / "ours.pth")
    assert Inferencer(tmp_path / "ours.pth").meta["classes"][:2] == ["person", "bicycle"]
    (tmp_path / "mine.pth").write_text("mine")
    for name, cause in {"mine.pth": "did not write", "stock.pth": "overwrite the input"}.items():
        with pytest.raises(SystemExit, match=cause):
            run_command(*command, tmp_path / name)
    with pytest.raises(SystemExit, match="has 80 classes, not 1"):
        run_command(*command, tmp_path / "other.pth", "--classes", "cat")
    torch.save(dict(weights, extra=torch.ones(1)), tmp_path / "stock.pth")
    with pytest.raises(SystemExit, match="extra is not in the model"):
        run_command(*command, tmp_path / "other.pth")


def under(prefixes, *names):
    return [f"{prefix}.{name}" for prefix in prefixes for name in names]


def conv(*prefixes, bias=False):
    return under(prefixes, *("weight", "bias")[: 1 + bias])


def norm(*prefixes):
    return under(prefixes, "weight", "bias", "running_mean", "running_var")


def blocks(*prefixes):
    return conv(*under(prefixes, "conv")) + norm(*under(prefixes, "bn"))


def deformable(*prefixes):
    return conv(*prefixes, *under(prefixes, "conv_offset_mask"), bias=True)


def trunk_keys(model):
    return [
        key.removeprefix("backbone.") for key in model.state_dict() if key.startswith("backbone.")
    ]


def hourglass(model):
    stacks = range(model.backbone.num_stacks)
    renamed = (("stem.1.0", "pre.1"), ("hourglass_modules", "kps"), ("inters", "inters"))
    keys = [
        theirs + key.removeprefix(ours).replace("downsample", "skip")
        for key in trunk_keys(model)
        for ours, theirs in renamed
        if key.startswith(ours)
    ]
    between = [f"{name}.{stack}" for name in ("inters_", "cnvs_") for stack in stacks[:-1]]
    return (
        keys
        + blocks("pre.0", *under(["cnvs"], *stacks))
        + conv(*under(between, 0))
        + norm(*under(between, 1))
    )


def resdcn(model):
    layers = [under(["deconv_layers"], *range(start, 18, 6)) for start in (0, 1, 3, 4)]
    heads = conv(*under(["hm", "wh", "reg"], 0, 2), bias=True)
    return (
        trunk_keys(model)
        + deformable(*layers[0])
        + conv(*layers[2])
        + norm(*layers[1], *layers[3])
        + heads
    )


def dla(model):
    merges = dict(
        zip(under(["dla_up"], "ida_0", "ida_1", "ida_2"), (1, 2, 3), strict=True), ida_up=2
    )
    nodes = [
        f"{p}.{kind}_{i + 1}"
        for p, count in merges.items()
        for i in range(count)
        for kind in ("proj", "node")
    ]
    ups = [f"{prefix}.up_{i + 1}" for prefix, count in merges.items() for i in range(count)]
    dead = (
        conv("base.fc", bias=True) + conv("base.level3.project.0") + norm("base.level4.project.1")
    )
    heads = conv(*under(["hm", "wh", "reg", "dep", "dim", "rot"], 0, 2), bias=True)
    return (
        under(["base"], *trunk_keys(model))
        + dead
        + deformable(*under(nodes, "conv"))
        + norm(*under(nodes, "actf.0"))
        + conv(*ups)
        + heads
    )


def pose_hourglass(model):
    branches = under(["hm", "wh", "reg", "hps", "hm_hp", "hp_offset"], 0, 1)
    return hourglass(model) + conv(*under(branches, "0.conv", 1), bias=True)


def triplets(model):
    stacks = range(model.backbone.num_stacks)
    corners, pools = (
        under(kinds, *stacks)
        for kinds in (["tl_cnvs", "br_cnvs"], ["tl_cnvs", "br_cnvs", "ct_cnvs"])
    )
    outputs = [
        f"{kind}_{part}" for kind in ("tl", "br", "ct") for part in ("heats", "regrs", "tags")
    ][:-1]
    return (
        hourglass(model)
        + blocks(
            *under(pools, "p1_conv1", "p2_conv1", "conv2"),
            *under(corners, "look_conv1", "look_conv2"),
        )
        + conv(*under(pools, "p_conv1", "conv1"), *under(corners, "P1_look_conv", "P2_look_conv"))
        + norm(*under(pools, "p_bn1", "bn1"))
        + conv(*under(under(outputs, *stacks), "0.conv", 1), bias=True)
    )


@pytest.mark.parametrize(
    ("config", "keys_of"),
    [
        ("centernet_r18_dcn.py", resdcn),
        ("centernet_3d_dla34.py", dla),
        ("centernet_pose_hg104.py", pose_hourglass),
        ("triplets_hg52.py", triplets),
        ("triplets_hg104.py", triplets),
    ],
)
def test_the_authors_keys_become_ours_one_to_one(config, keys_of):
    with torch.device("meta"):
        model = MODELS.build(load_config(config).model)
    keys = [key for key in keys_of(model) if not key.endswith("tracked")]
    renamed = [key for key in map(origin_of(keys).rename, keys) if key != DEAD]
    assert sorted(renamed) == sorted(
        key for key in model.state_dict() if not key.endswith("tracked")
    )


def test_keys_that_one_could_swap_unnoticed():
    rename = origin_of(["tl_heats.0"]).rename
    assert rename("br_cnvs.1.look_conv1.conv.weight").endswith(
        "1.bottom_right.pooling.look.bottom.conv.weight"
    )
    assert rename("ct_cnvs.0.p1_conv1.bn.bias").endswith("center.pooling.before.columns.bn.bias")
    rename = origin_of(["hm.0"]).rename
    assert rename("reg.1.1.bias") == "bbox_head.offset_head.2.bias"
    assert rename("dla_up.ida_2.proj_1.actf.0.bias") == "neck.dla_up.2.0.proj.bn.bias"
