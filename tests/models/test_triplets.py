"""Keypoint Triplets: worked numbers, ideal maps, and CornerNet against stock's."""

import copy
import re

import pytest
import torch
from mmdet.registry import MODELS
from torch import nn

from mmdet_points.apis.foreign_keys import STOCK
from mmdet_points.models.coders.pairs import Keypoints, central_regions, confirming_scores
from mmdet_points.models.detections import pooled
from mmdet_points.models.layers import CascadeCornerPooling, CenterPooling
from mmdet_points.models.losses import PullPushLoss
from mmdet_points.models.networks.triplets import TripletOutputs
from tests.helpers import (
    Given,
    assert_boxes_come_back,
    assert_close,
    assert_same_detections,
    build_model,
    in_order,
    load_config,
    losses_of,
    make_batch,
    parameter_count,
    stock_config,
    truth_of,
)

KINDS = ("top_left", "bottom_right", "center")


def test_parameter_counts():
    with torch.device("meta"):
        for depth, count in {52: 104_844_152, 104: 210_062_960}.items():
            assert (
                parameter_count(MODELS.build(load_config(f"triplets_hg{depth}.py").model)) == count
            )
    assert parameter_count(CascadeCornerPooling(256, 128, ("top", "left"))) == 2_427_392
    assert parameter_count(CenterPooling(256, 128)) == 1_542_144


def test_worked_cascade():
    block = CascadeCornerPooling(1, 1, ("top", "left"))
    x = torch.tensor([[[[1.0, 5, 2], [4, 0, 3], [2, 1, 6]]]])
    expected = dict(top=[8, 10, 12, 8, 7, 12, 8, 7, 12], left=[10, 10, 8, 9, 9, 9, 12, 12, 12])
    for kept, values in expected.items():
        for direction in expected:
            block.before[direction] = block.look[direction] = nn.Identity()
            block.between[direction] = nn.Identity() if direction == kept else nn.Threshold(99, 0)
        assert block.pooled(x).flatten().tolist() == values


def test_worked_central_regions():
    boxes = torch.tensor([[0.0, 0, 150, 150], [0, 0, 300, 60], [0, 0, 200, 200]])
    assert central_regions(boxes).tolist() == [
        [50, 50, 100, 100],
        [100, 20, 200, 40],
        [80, 80, 120, 120],
    ]


def test_the_first_centre_of_the_class_strictly_inside_confirms():
    points = torch.tensor([[[80.0, 100], [100, 100], [100, 100], [101, 100]]])
    centers = Keypoints(torch.tensor([[0.9, 0.8, 0.5, 0.7]]), torch.tensor([[0, 1, 0, 0]]), points)
    scores = confirming_scores(
        torch.tensor([[[0.0, 0, 200, 200]] * 3]), torch.arange(3)[None], centers
    )
    assert scores[0].tolist() == pytest.approx([0.5, 0.8, 0])


def test_worked_embeddings_are_summed_over_images():
    first, second = torch.tensor([[0.1, 0.5, 2.0, 9]] * 3), torch.tensor([[0.3, 0.7, 2.4, 0]] * 3)
    is_object = torch.arange(4) < torch.tensor([[3], [0], [1]])
    losses = PullPushLoss(1, 1)(first, second, is_object)
    assert [*losses.values()] == pytest.approx([0.04 + 0.02, 0.2], abs=1e-6)


@pytest.fixture(scope="module")
def tiny_head():
    changes = {"model.bbox_head.num_classes": 2, "model.test_cfg.flip": False}
    return build_model(load_config("triplets_tiny.py", **changes)).bbox_head


@pytest.fixture
def head(tiny_head):
    return copy.deepcopy(tiny_head)


def ideal_outputs(head, truth, embeddings=None):
    """Each kind of keypoint has five channels: two classes, the offset and the embedding."""
    width, height = ((truth.canvas_sizes[0] + 1) // 4).tolist()
    maps, layers = [], {}
    embeddings = torch.arange(truth.boxes.shape[1]) if embeddings is None else embeddings
    for index, (kind, (bumps, offsets)) in enumerate(
        head.coder.encode(truth, height, width).items()
    ):
        values = torch.zeros(len(offsets), 3, height, width)
        for image, cells in enumerate(bumps.cells):
            values[image, :, cells[:, 1], cells[:, 0]] = torch.column_stack(
                [offsets[image], embeddings]
            ).T
        heat = bumps.draw(truth.labels, (len(offsets), 2, height, width))
        maps += [torch.where(heat == 1, 30.0, -200.0), values]
        parts = dict(heatmap_head=slice(2), offset_head=slice(2, 4), embedding_head=slice(4, 5))
        layers[kind] = nn.ModuleDict({name: Given(part) for name, part in parts.items()})
        layers[kind]["pooling"] = Given(slice(5 * index, 5 * index + 5))
    return [TripletOutputs(torch.cat(maps, 1), nn.ModuleDict(layers))]


def detections(head, outputs, shape):
    return in_order(head.suppress(head.place(head.decode(outputs), dict(ori_shape=shape), True)))


def test_the_scale_is_128_in_511_and_centres_have_wider_bumps(head):
    targets = head.coder.encode(truth_of([[100, 50, 140, 600]], shape=(511, 511)), 128, 128)
    bumps, offsets = targets["bottom_right"]
    assert (bumps.cells + offsets).flatten().tolist() == pytest.approx(
        [140 * 128 / 511, 510 * 128 / 511]
    )
    assert [targets[kind].bumps.sigmas_across for kind in KINDS] == [6, 6, 5]


def test_ideal_maps_cost_nothing(head):
    truth = truth_of([[10, 10, 50, 60], [70, 20, 120, 90]], shape=(127, 127), classes=2)
    assert sum(head.losses(ideal_outputs(head, truth), truth).values()) == pytest.approx(
        0, abs=1e-6
    )


def test_boxes_come_back(head):
    head.test_cfg.update(nms=None, max_per_img=1000)

    def round_trip(boxes, shape):
        truth = truth_of(boxes, shape=tuple(side | 127 for side in shape), classes=2)
        return detections(head, ideal_outputs(head, truth), shape).bboxes

    assert_boxes_come_back(round_trip, least_share=0.97)


def test_a_false_pair_is_removed_by_the_centre_check(head):
    boxes = [[10, 10, 40, 40], [80, 70, 120, 110]]
    outputs = ideal_outputs(head, truth_of(boxes, shape=(127, 127)), embeddings=torch.zeros(2))
    assert sorted(detections(head, outputs, (127, 127)).bboxes.round().tolist()) == boxes
    head.test_cfg.center_check = False
    assert [10, 10, 120, 110] in detections(head, outputs, (127, 127)).bboxes.round().tolist()


def test_a_mirrored_view_gives_the_same_box(head):
    head.test_cfg.update(flip=True, nms=None)
    truth = truth_of([[10, 10, 40, 50]], [[215, 10, 245, 50]], shape=(127, 255))
    found = detections(head, ideal_outputs(head, truth), (127, 255))
    assert_close(found.bboxes, torch.tensor([[10, 10, 40, 50]] * 2), 1e-5)


def proposals(box, center):
    return dict(
        bboxes=torch.tensor([[box, center * 2]]).float(),
        scores=torch.tensor([[0.8, 0.5]]),
        labels=torch.zeros(1, 2, dtype=torch.long),
        corner_scores=torch.tensor([[[0.9, 0.7], [0, 0]]]),
        is_center=torch.tensor([[False, True]]),
    )


@pytest.mark.parametrize(("center_zoom", "scores"), [(1, [0.7]), (1.5, [])])
def test_worked_score_with_centres_shared_from_the_plain_scale(head, center_zoom, scores):
    views = [
        head.place(found, dict(ori_shape=(300, 300), zoom=zoom), True)
        for found, zoom in (
            (proposals([0, 0, 200, 200], [9, 9]), 0.6),
            (proposals([250, 250, 290, 290], [100, 100]), center_zoom),
        )
    ]
    assert in_order(head.suppress(pooled(views))).scores.tolist() == pytest.approx(scores)


@pytest.mark.parametrize(("right", "count"), [(204.9, 1), (205, 0)])
def test_a_box_may_reach_less_than_five_of_the_views_pixels_outside(head, right, count):
    meta = dict(ori_shape=(100, 100), scale_factor=(2, 2))
    assert (
        head.place(proposals([0, 0, right, 90], [9, 9]), meta, True)["scores"][0, 0].bool() == count
    )


def test_the_threshold_is_for_the_score_of_all_three(head):
    head.test_cfg.score_thr = 0.6
    assert in_order(
        head.suppress(proposals([0, 0, 200, 200], [100, 100]))
    ).scores.tolist() == pytest.approx([0.7])


def test_true_centres_replace_the_found_ones(head):
    head.test_cfg.true_centers = True
    objects = [dict(bbox=[10, 10, 190, 190], bbox_label=0, ignore_flag=False)]
    placed = head.place(
        proposals([0, 0, 200, 200], [9, 9]), dict(ori_shape=(300, 300), instances=objects), True
    )
    assert in_order(head.suppress(placed)).scores.tolist() == pytest.approx([(0.9 + 0.7 + 1) / 3])


@pytest.mark.parametrize(
    ("center", "center_pooling", "cascade"),
    [(0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 1, 0)],
)
def test_each_row_of_the_ablation_trains_all_its_weights(center, center_pooling, cascade):
    switches = dict(with_center=center, center_pooling=center_pooling, cascade_pooling=cascade)
    model = build_model(load_config("triplets_tiny.py", **{"model.bbox_head": switches}))
    losses_of(model, make_batch(((63, 63), [[8, 8, 40, 50]])))["loss"].backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    kinds = {type(module) for module in model.modules()}
    assert (CenterPooling in kinds, CascadeCornerPooling in kinds) == (center_pooling, cascade)


@pytest.fixture(scope="module")
def cornernets():
    slim = dict(downsample_times=2, stage_channels=[16] * 3, stage_blocks=[1] * 3)
    shared = {"model.backbone": slim, "model.bbox_head.num_classes": 3}
    stock = build_model(
        stock_config("cornernet/cornernet_hourglass104_8xb6-210e-mstest_coco.py", **shared)
    )
    with torch.no_grad():  # as training would: features of unit size, and offsets within the cell
        for module in stock.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        stock(torch.randn(1, 3, 63, 95), mode="tensor")
        for name, module in stock.bbox_head.named_modules():
            if re.fullmatch(r".._off\.\d\.1\.conv", name):
                module.weight /= 20
                module.bias.fill_(0.5)
    stocks_settings = {
        "model.data_preprocessor": dict(
            {key: list(getattr(stock.data_preprocessor, key).flatten()) for key in ("mean", "std")},
            bgr_to_rgb=True,
            color_jitter=None,
            pad_size_divisor=32,
        ),
        "model.bbox_head.coder.radius": dict(formula="exact", min_iou=0.3),
        "model.test_cfg": dict(flip=False, max_overhang=None, nms=dict(offset=0)),
    }
    ours = build_model(load_config("triplets_hg104_cornernet.py", **shared, **stocks_settings))
    ours.load_state_dict({STOCK.rename(key): value for key, value in stock.state_dict().items()})
    return ours.eval(), stock.eval()


@torch.no_grad()
def test_cornernet_gives_stocks_detections(cornernets):
    actual, expected = (
        m.test_step(make_batch(((63, 95), [])))[0].pred_instances for m in cornernets
    )
    assert_same_detections(actual, expected)


@torch.no_grad()
def test_cornernet_gives_stocks_losses(cornernets):
    """Stock sums over stacks, and halves the terms that it has one of for each corner."""
    batch = make_batch(
        ((63, 95), [[3, 4, 40, 50], [30, 20, 90, 61], [9, 30, 22, 39]]), ((63, 95), []), classes=3
    )
    actual, expected = (losses_of(model, copy.deepcopy(batch)) for model in cornernets)
    pairs = dict(heatmap=("det", 1), offset=("off", 1), pull=("pull", 2), push=("push", 2))
    for name, (stock_name, factor) in pairs.items():
        assert_close(factor * actual[f"loss_{name}"], expected[f"{stock_name}_loss"], 1e-4, name)
