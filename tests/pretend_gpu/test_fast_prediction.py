"""Folded and replayed predictions beside plain ones."""

import copy

import pytest
import torch

from mmdet_points import Inferencer
from mmdet_points.models.detectors import folding
from mmdet_points.models.detectors.fast_prediction import SIGHTINGS
from tests.helpers import (
    assert_close,
    assert_threads_get_their_own,
    build_model,
    load_config,
    logged,
    losses_of,
    make_batch,
)
from tests.pretend_gpu import graphs, on_a_pretend_gpu


def on_the_gpu(name="reppoints_tiny.py", precision="fp32"):
    options = {"model.precision": precision, "model.test_cfg.score_thr": 0.0}
    return build_model(load_config(name, **options)).cuda().eval()


@torch.no_grad()
def predicted(model, seed=0, images=1):
    batch = make_batch(*[((64, 96), [])] * images)
    torch.manual_seed(seed)
    return model.test_step(dict(batch, inputs=[image.random_(256) for image in batch["inputs"]]))


def assert_follows_the_plain_way(model, seed=0):
    plain = copy.deepcopy(model)
    plain.cuda_graphs = False
    actual, expected = (predicted(m, seed)[0].pred_instances.scores[:10] for m in (model, plain))
    assert_close(actual, expected, 1e-4)


def replaying(model):
    for seed in range(SIGHTINGS):
        predicted(model, seed)
    return model


@on_a_pretend_gpu
def test_one_graph_follows_new_images_and_weights(card):
    model = replaying(on_the_gpu())
    norm = model.backbone.layer1[0].bn1
    assert_follows_the_plain_way(model, seed=99)
    with torch.no_grad():
        norm.weight.mul_(3)
    assert_follows_the_plain_way(model)
    norm.running_var.data.mul_(0.1)  # as a moving average is swapped in
    assert_follows_the_plain_way(model.train().eval())
    losses_of(model, make_batch(((64, 96), [[8, 8, 40, 40]])))["loss"].backward()
    torch.optim.AdamW(model.parameters(), 0.01, fused=True).step()
    assert_follows_the_plain_way(model)
    with torch.inference_mode():
        assert len(predicted(model)[0].pred_instances)
    assert (card.counts["captures"], card.counts["replays"]) == (1, 2 + 5)


@on_a_pretend_gpu
def test_a_new_layer_or_setting_is_followed(card):
    model = replaying(on_the_gpu())
    model.backbone.layer1[0].bn1 = torch.nn.BatchNorm2d(16, eps=0.5).cuda()
    assert_follows_the_plain_way(model.eval())
    replaying(model).bbox_head.test_cfg.nms_pre = 1
    assert len(predicted(model)[0].pred_instances) <= 4
    assert card.counts["captures"] == 2


@pytest.mark.parametrize("card", [dict(values=False)], indirect=True)
@on_a_pretend_gpu
def test_a_prediction_casts_and_folds_nothing(card):
    model, counts = on_the_gpu("reppoints_r50_fpn.py", "auto"), {}
    images = torch.empty(1, 3, 64, 64, device="cuda").to(memory_format=torch.channels_last)
    for model.cuda_graphs in (False, True, True):
        card.counts.clear()
        with torch.no_grad():
            model.fastest_proposals(images)
        counts[model.cuda_graphs] = card.counts.copy()
    plain, fast = counts[False], counts[True]
    assert (plain["native_batch_norm"], plain["native_group_norm"]) == (53, 38)
    assert (fast["native_batch_norm"], fast["normalize_groups"]) == (0, 38)
    assert fast["_to_copy"] < 25 < 150 < plain["_to_copy"]


@on_a_pretend_gpu
def test_heatmaps_are_replayed_too(card):
    model = on_the_gpu("matrixnet_corners_tiny.py")
    model.keeps_heatmaps = True
    actual = predicted(replaying(model), 99)[0].pred_heatmaps
    model.cuda_graphs = False
    expected = predicted(model, 99)[0].pred_heatmaps
    assert card.counts["replays"] and len(actual) == len(expected) == 2
    for kind, heatmap in expected.items():
        assert_close(actual[kind], heatmap, 1e-4)


def refuse(*_):
    raise RuntimeError("CUDA error")


BAD_PATHS = {
    "replaying fails": (graphs.Graph, "record", refuse),
    "replaying disagrees": (graphs.Graph, "replay", lambda _: None),
    "folding fails": (folding, "fuse_conv_bn_weights", refuse),
    "folding disagrees": (folding, "fuse_conv_bn_weights", lambda weight, *_: (-weight, None)),
}


@pytest.mark.parametrize("case", BAD_PATHS)
@on_a_pretend_gpu
def test_a_bad_fast_path_costs_one_line(card, case, monkeypatch):
    (owner, name, fault), doing = BAD_PATHS[case], case.split()[0]
    monkeypatch.setattr(owner, name, fault)
    model = on_the_gpu()
    with logged() as lines:
        assert_follows_the_plain_way(replaying(replaying(model)))
    assert len(lines) == 1 and lines[0].startswith(f"Not {doing}")
    assert len(card.pools) == (doing == "folding")


@on_a_pretend_gpu
def test_a_batch_that_does_not_fit_is_predicted_in_parts(card):
    model = on_the_gpu()
    predicted(model)
    torch.cuda.reset_peak_memory_stats()
    held, expected = card.reserved, predicted(model, images=7)
    card.memory = (held + 2 * card.peak) // 3
    for ours, theirs in zip(predicted(model, images=7), expected, strict=True):
        assert_close(ours.pred_instances.scores[:10], theirs.pred_instances.scores[:10], 1e-4)


@on_a_pretend_gpu
def test_threads_that_share_an_inferencer_get_their_own_detections(card, small_checkpoint):
    assert_threads_get_their_own(Inferencer(small_checkpoint, min_score=0))
    assert card.counts["replays"] >= 1000
