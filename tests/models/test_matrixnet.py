"""Matrix Nets: worked numbers, ideal maps, the atlas against a loop, and use under a stock
head."""

import copy

import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.structures import InstanceData

from mmdet_points.geometry.boxes import box_centers, box_sizes
from mmdet_points.models.assigners import MatrixRangeAssigner
from mmdet_points.models.assigners.matrix_range import LAYERS_AN_OBJECT
from mmdet_points.models.coders.matrixnet import Assigned
from mmdet_points.models.matrix import Atlas
from mmdet_points.models.necks import MatrixNeck
from mmdet_points.models.networks.matrixnet import MatrixOutputs
from tests.helpers import (
    ROOT,
    assert_boxes_come_back,
    assert_close,
    build_model,
    in_order,
    load_config,
    losses_of,
    make_batch,
    parameter_count,
    truth_of,
)

ASSIGNER = MatrixRangeAssigner()


def layers_at(height, width, batch=1, channels=4):
    stages = [torch.randn(batch, 2, -(-height // s), -(-width // s)) for s in (8, 16, 32)]
    return MatrixNeck([2] * 3, channels, init_std=None)(stages)


def test_worked_shapes_and_parameter_counts():
    maps = dict(zip(ASSIGNER.layers, layers_at(512, 512), strict=True))
    assert len(maps) == 19 and maps[1, 2].shape[2:] == (32, 16)
    assert sum(values[0, 0].numel() for values in maps.values()) == 13_584
    with torch.device("meta"):
        model = MODELS.build(load_config("matrixnet_corners_r50.py").model)
    assert [parameter_count(part) for part in (model.neck, model.bbox_head)] == [
        8_587_520,
        14_549_160,
    ]
    assert parameter_count(model) == 48_693_712 - (2048 + 1) * 1000  # ResNet's unused classifier


@pytest.mark.parametrize(
    ("size", "layers"),
    [
        ((30, 30), "11"),
        ((70, 30), "12"),
        ((50, 50), "11 12 21 22"),
        ((200, 40), "13 23 24"),
        ((40, 505), "53"),
        ((3000, 10), "55"),
    ],
)
def test_worked_assignment(size, layers):
    chosen = ASSIGNER.layers_of(torch.tensor([[0.0, 0, *size]]))[0].nonzero()[:, 0]
    assert {"{}{}".format(*(n + 1 for n in ASSIGNER.layers[i])) for i in chosen} == set(
        layers.split()
    )


def test_every_size_suits_one_to_four_layers():
    sizes = 2600 ** torch.rand(20_000, 2)
    counts = ASSIGNER.is_in_range(sizes[None]).sum(0)
    assert counts.min() == 1 and counts.max() == LAYERS_AN_OBJECT


def test_the_diagonal_alone_goes_by_the_longer_side():
    boxes = torch.tensor([[0.0, 0, 150, 10], [0, 0, 5, 5], [0, 0, 10, 50]])
    assert MatrixRangeAssigner(band=0).layers_of(boxes).nonzero().tolist() == [
        [0, 2],
        [1, 0],
        [2, 0],
        [2, 1],
    ]


@pytest.fixture(scope="module", params=["corners", "centers"])
def slim_head(request):
    cfg = load_config(f"matrixnet_{request.param}_r50.py").model
    slim = dict(num_classes=2, in_channels=4, feat_channels=4, init_std=None, train_cfg=None)
    return MODELS.build(dict(cfg.bbox_head, **slim, test_cfg=cfg.test_cfg))


@pytest.fixture
def head(slim_head):
    head = copy.deepcopy(slim_head)
    head.test_cfg.flip = False
    return head


only_corners = pytest.mark.parametrize("slim_head", ["corners"], indirect=True)


@pytest.mark.parametrize("shape", [(256, 384), (100, 70)])
@pytest.mark.parametrize("is_cpu", [False, True])
def test_the_atlas_equals_a_loop_over_layers_with_gradients(head, shape, is_cpu, monkeypatch):
    monkeypatch.setattr("mmdet_points.models.networks.matrixnet.may_read", lambda _: is_cpu)
    maps = [values.detach().requires_grad_() for values in layers_at(*shape, batch=2)]
    name, subnet = next(iter(head.subnets.items()))
    for convolution in subnet:  # so that the gutters would not stay zero by themselves
        convolution.bias.data.normal_()
    outputs, actual, expected = head(maps), [], []
    for values, (x1, y1, x2, y2) in zip(maps, outputs.atlas.regions.tolist(), strict=True):
        for convolution in list(subnet)[:-1]:
            values = F.relu(convolution(values))
        expected.append(subnet[-1](values).flatten())
        actual.append(outputs.maps[name][..., y1:y2, x1:x2].flatten())
    actual, expected = torch.cat(actual), torch.cat(expected)
    assert_close(actual, expected, 1e-5)
    leaves, slope = [*maps, *subnet.parameters()], torch.randn_like(actual)
    for pair in zip(
        *(torch.autograd.grad(y, leaves, slope) for y in (actual, expected)), strict=True
    ):
        assert_close(*pair, 1e-4)
    assert outputs.atlas.is_cell.sum() == sum(values[0, 0].numel() for values in maps)


def ideal_outputs(head, truth):
    """By the definition, an object and a layer at a time."""
    width, height = truth.canvas_sizes[0].tolist()
    layers = [
        torch.zeros(len(truth.boxes), 1, height // (8 << r), width // (8 << c))
        for r, c in ASSIGNER.layers
    ]
    packed, atlas = Atlas.pack(layers, ASSIGNER.layers, ASSIGNER.steps)
    maps = {
        name: packed.repeat(1, 2, 1, 1) - 200 * name.endswith("heatmap") for name in head.subnets
    }
    for image, index, layer in ASSIGNER.layers_of(truth.boxes).nonzero().tolist():
        box, region = (
            truth.boxes[image, index] / ASSIGNER.strides[layer].repeat(2),
            atlas.regions[layer],
        )
        points = dict(top_left_=box[:2], bottom_right_=box[2:])
        for prefix, point in ({"": box_centers(box)} if "heatmap" in maps else points).items():
            cell = point.round().minimum(box_sizes(region) - 1)
            x, y = (cell + region[:2]).long()
            maps[f"{prefix}heatmap"][image, truth.labels[image, index], y, x] = 30
            if prefix:
                values = dict(offset=point - cell, distance=box_sizes(box) / 8)
            else:
                values = dict(
                    top_left=(cell - box[:2] - 2.25) / 1.5,
                    bottom_right=(box[2:] - cell - 2.25) / 1.5,
                )
            for name, value in values.items():
                maps[prefix + name][image, :, y, x] = value
    return MatrixOutputs(maps, atlas)


def found_in(head, outputs):
    return in_order(head.decode(outputs))


def test_ideal_maps_cost_nothing(head):
    truth = truth_of(
        [[100, 50, 240, 120], [10, 130, 60, 180], [300, 2, 383, 255]], shape=(256, 384), classes=2
    )
    assert sum(head.losses(ideal_outputs(head, truth), truth).values()) == pytest.approx(
        0, abs=1e-6
    )


@only_corners
def test_worked_targets_and_divisors(head):
    truth = truth_of([[100, 50, 240, 120]], shape=(512, 512))
    outputs = ideal_outputs(head, truth)
    pairs = Assigned.of(truth, ASSIGNER, outputs.atlas)
    assert pairs.is_pair.sum() == 1 and pairs.regions[0, 0].equal(
        outputs.atlas.regions[ASSIGNER.layers.index((1, 2))]
    )
    assert pairs.nearest_cells(pairs.boxes[..., :2])[0, 0].tolist() == [3, 3]
    assert pairs.nearest_cells(pairs.boxes[..., 2:])[0, 0].tolist() == [8, 8]

    x, y = pairs.regions[0, 0, :2] + 3
    for name, values in outputs.maps.items():
        values *= name.endswith("heatmap")
    outputs.maps["top_left_heatmap"][0, 0, y - 1, [x, x + 1, x + 2]] = 0
    losses = head.losses(outputs, truth)
    assert losses["loss_offset"] == pytest.approx(0.125**2 + 0.5**2)
    assert losses["loss_distance"] == pytest.approx(0.1 * 2 * 0.546875**2)
    discounts = sum((1 - heat) ** 4 for heat in (0.135335, 0.018316, 0))
    assert losses["loss_heatmap"] == pytest.approx(0.25 * 0.693147 * discounts, abs=1e-5)


@only_corners
@pytest.mark.parametrize(
    ("distances", "count"), [((0.7, 0.7), 1), ((0.75, 0.75), 0), ((0.7, 0.4), 0)]
)
def test_worked_matching(head, distances, count):
    outputs = ideal_outputs(head, truth_of([[100, 50, 240, 120]], shape=(512, 512)))
    for corner, distance in zip(("top_left", "bottom_right"), distances, strict=True):
        outputs.maps[f"{corner}_distance"][:] = torch.tensor([distance, 0.55])[:, None, None]
    assert found_in(head, outputs).bboxes.tolist() == [[100, 50, 240, 120]] * count


@only_corners
def test_a_false_pair_is_removed_by_matching(head):
    boxes = [[8, 8, 32, 32], [32, 32, 56, 56]]  # from the first corner to the last is in range too
    outputs = ideal_outputs(head, truth_of(boxes, shape=(128, 128)))
    assert sorted(found_in(head, outputs).bboxes.tolist()) == boxes
    head.test_cfg.matching_threshold = 9
    assert [8, 8, 56, 56] in found_in(head, outputs).bboxes.tolist()


def test_boxes_come_back(head):
    def round_trip(boxes, shape):
        truth = truth_of(boxes, shape=tuple((side // 128 + 1) * 128 for side in shape), classes=2)
        return found_in(head, ideal_outputs(head, truth)).bboxes

    assert_boxes_come_back(round_trip, least_share=0.97)


def test_a_mirrored_view_gives_the_same_box(head):
    head.test_cfg.flip = True
    truth = truth_of([[10, 10, 40, 45]], [[216, 10, 246, 45]], shape=(128, 256))
    assert_close(
        found_in(head, ideal_outputs(head, truth)).bboxes,
        torch.tensor([[10, 10, 40, 45]] * 2),
        1e-6,
    )


def test_the_neck_and_the_assigner_work_under_a_stock_head():
    cfg = load_config(ROOT / "projects/matrix_neck/yolox_head_r50_matrix.py")
    model = build_model(cfg)
    assert (
        losses_of(model, make_batch(((128, 256), [[20, 30, 220, 70]]), ((128, 256), [])))[
            "loss_bbox"
        ]
        > 0
    )

    with torch.no_grad():
        assert "pred_instances" in model.eval().test_step(make_batch(((128, 256), [])))[0]

    shapes = [values.shape[2:] for values in layers_at(128, 256)]
    priors = torch.cat(
        model.bbox_head.prior_generator.grid_priors(shapes, device="cpu", with_stride=True)
    )
    objects = InstanceData(bboxes=torch.tensor([[20.0, 30, 220, 70]]), labels=torch.tensor([7]))
    result = MatrixRangeAssigner().assign(InstanceData(priors=priors), objects)
    assert priors[result.labels == 7].tolist() == [
        [128, 48, 32, 8],
        [128, 48, 32, 16],
        [128, 48, 64, 16],
    ]


def test_a_picture_shows_each_peak_at_its_place(head):
    outputs = ideal_outputs(head, truth_of([[96, 48, 224, 112]], shape=(256, 384)))
    places = {
        kind: (8 * heat[0].nonzero()).tolist() for kind, heat in head.heatmaps(outputs).items()
    }
    assert places in (
        dict(top_left=[[48, 96]], bottom_right=[[112, 224]]),
        dict(center=[[80, 160]]),
    )
