"""CenterNet's worked numbers, its targets against ideal outputs, and stock's results."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from mmcv.transforms import Compose
from mmdet.registry import MODELS
from mmengine.dataset import pseudo_collate
from torch import nn

from mmdet_points.geometry.cameras import cuboid_centers, lift, project
from mmdet_points.models.coders.centers import CenterCoder
from mmdet_points.models.coders.cuboids import decode_alphas, decode_depths, encode_alphas
from mmdet_points.models.coders.joints import snapped_joints
from mmdet_points.models.layers.cell_branch import CellOutputs
from mmdet_points.models.necks import DLAUpNeck
from tests.helpers import (
    CAMERA,
    Given,
    assert_close,
    assert_same_detections,
    build_model,
    in_order,
    load_config,
    losses_of,
    make_batch,
    needs_current_torch,
    parameter_count,
    random_boxes,
    relu_with_a_continuous_slope,
    stock_config,
    truth_of,
)

DEAD_PROJECTIONS = 41_728


@pytest.mark.parametrize(
    ("backbone", "count"),
    [
        ("r18_dcn", 14_437_349),
        ("r101_dcn", 49_673_189),
        ("dla34", 19_675_892 - DEAD_PROJECTIONS),
        ("hg104", 191_284_008),
    ],
)
def test_parameter_counts(backbone, count):
    with torch.device("meta"):
        assert parameter_count(MODELS.build(load_config(f"centernet_{backbone}.py").model)) == count


def test_the_up_path_starts_bilinear_and_merges_as_published():
    neck = DLAUpNeck([4, 8, 16, 32])
    kernel = torch.tensor([0.25, 0.75, 0.75, 0.25])
    assert neck.dla_up[0][0].up.weight[5, 0].equal(kernel[:, None] * kernel)
    names = dict(zip("2345", ("L2", "L3", "L4", "L5"), strict=True))
    for letter, merges in zip("ABCD", (*neck.dla_up, neck.ida_up), strict=True):
        for index, merge in enumerate(merges, 1):
            merge.forward = lambda *inputs, name=f"{letter}{index}": (
                names.update({name: inputs}) or name
            )
    assert neck([names.pop(level) for level in "2345"]) == ("D2",)
    assert " ".join(f"{name}={deep}+{skip}" for name, (deep, skip) in names.items()) == (
        "A1=L5+L4 B1=L4+L3 B2=A1+B1 C1=L3+L2 C2=B1+C1 C3=B2+C2 D1=B2+C3 D2=A1+D1"
    )


class Maps:
    """Outputs for a head that a test fills in by name, on a map of 32 x 48 cells."""

    def __init__(self, config, batch=1, **changes):
        self.head = build_model(load_config(config, **changes)).bbox_head
        self.layers, count = nn.Module(), 0
        for name, branch in self.head.named_children():
            if name.endswith("_head"):
                self.layers.add_module(
                    name, Given(slice(count, count := count + branch[2].out_channels))
                )
        self.features = torch.zeros(batch, count, 32, 48)
        self["heatmap"].fill_(-200)

    def __getitem__(self, name):
        """(B, x, y, channels)."""
        return getattr(self.layers, f"{name}_head")(self.features).permute(0, 3, 2, 1)

    def decode(self, **meta):
        found = self.head.decode([CellOutputs(self.features, self.layers)])
        return in_order(self.head.place(found, meta, True) if meta else found)

    def losses(self, truth):
        return self.head.losses([CellOutputs(self.features, self.layers)], truth)


def test_worked_box_both_ways():
    maps = Maps("centernet_tiny.py")
    maps["heatmap"][0, 5, 3, 0] = 30
    maps["offset"][0, 5, 3], maps["wh"][0, 5, 3] = torch.tensor([[0.25, 0.5], [4, 2]])
    assert maps.decode().bboxes.tolist() == [[13, 10, 29, 18]]
    assert sum(maps.losses(truth_of([[13, 10, 29, 18]])).values()) == pytest.approx(0, abs=1e-9)


def test_objects_on_one_cell_each_keep_a_term_divided_by_scalars():
    losses = Maps("centernet_tiny.py").losses(truth_of([[13, 10, 29, 18], [9, 6, 33, 22]]))
    assert losses["loss_wh"] == pytest.approx(0.1 * (4 + 2 + 6 + 4) / 4)
    assert losses["loss_offset"] == pytest.approx(2 * (0.25 + 0.5) / 4)
    assert losses["loss_heatmap"] == pytest.approx(200)  # one peak


def test_boxes_are_clipped_to_the_last_cell_and_crowds_take_three_roles():
    truth = truth_of([[-8, 100, 200, 140], [8, 8, 48, 48]])
    truth.attributes["is_ignored"][0, 1] = True
    centers = CenterCoder().encode(truth, 32, 48)
    assert centers.boxes[0, 0].tolist() == [0, 25, 47, 31] and centers.is_trained.all()
    neutral = CenterCoder(crowds="neutral").encode(truth, 32, 48)
    heat = neutral.bumps.draw(truth.labels, (1, 1, 32, 48))[0, 0]
    assert neutral.is_trained.tolist() == [[True, False]]
    assert [heat[7, 7], heat[7, 8]] == pytest.approx([0.9999, 0.486752], abs=1e-6)

    batch = make_batch(((64, 64), []))
    batch["data_samples"][0].ignored_instances = make_batch(((64, 64), [8, 8, 48, 48]))[
        "data_samples"
    ][0].gt_instances
    for crowds in ("objects", "background"):
        model = build_model(
            load_config("centernet_tiny.py", **{"model.bbox_head.coder.crowds": crowds})
        )
        assert (losses_of(model, batch)["loss_wh"] > 0) == (crowds == "objects")


@pytest.mark.parametrize(
    ("joint", "candidates", "expected"),
    [
        ((20, 20), [(21, 20, 0.05), (23, 24, 0.5)], (23, 24)),
        ((29, 20), [(31, 20, 0.9), (25, 20, 0.9)], (29, 20)),
        ((29, 20), [(30, 20, 0.9), (25, 20, 0.9)], (30, 20)),  # on the edge
        ((20, 20), [(20, 33, 0.9), (20, 20, 0.1)], (20, 20)),  # too far, and too weak
    ],
)
def test_worked_snapping(joint, candidates, expected):
    found, box = torch.tensor([[candidates]]), torch.tensor([[[10.0, 10, 30, 50]]])
    snapped = snapped_joints(
        torch.tensor([[[joint]]]).float(), box, found[..., :2], found[..., 2] > 0.1, 0.3
    )
    assert tuple(snapped.flatten().tolist()) == expected


@pytest.mark.parametrize("snaps", [True, False])
def test_ideal_pose_maps_cost_nothing_and_decode_to_the_joints(snaps):
    changes = {} if snaps else {"model.bbox_head.branches.pose.snapping": None}
    maps, truth = Maps("centernet_pose_tiny.py", **changes), truth_of([[21, 10, 133, 118]])
    joints, (x, y) = truth.landmarks["keypoints"][0, 0, :, :2] / 4, (19, 16)
    maps["heatmap"][0, x, y, 0], maps["wh"][0, x, y], maps["offset"][0, x, y, 0] = (
        30,
        torch.tensor([28, 27]),
        0.25,
    )
    maps["joints"][0, x, y] = (joints - torch.tensor([x, y])).flatten()
    maps["joint_heatmap"].fill_(-200)
    columns, rows = joints.long().T
    maps["joint_heatmap"][0, columns, rows, torch.arange(17)] = 30
    maps["joint_offset"][0, columns, rows] = joints.frac()
    assert sum(maps.losses(truth).values()) == pytest.approx(0, abs=1e-6)
    maps["wh"][0, x, y] += 1  # the joints lie on the box's very edge
    maps["joints"][0, x, y] += 0.5
    assert_close(maps.decode().keypoints[0], 4 * (joints + (0 if snaps else 0.5)), 1e-6)


@pytest.mark.parametrize(("flag", "trains_box"), [(0, False), (-1, True)])
def test_a_person_without_joints_is_only_a_peak(flag, trains_box):
    truth = truth_of([[21, 10, 133, 118]])
    truth.landmarks["keypoints"][..., 2] = flag
    losses = Maps("centernet_pose_tiny.py").losses(truth)
    assert losses["loss_heatmap"] > 0 and losses["loss_joints"] == losses["loss_joint_offset"] == 0
    assert (losses["loss_wh"] > 0) == trains_box


def test_worked_3d_numbers():
    assert decode_depths(torch.tensor(-3.0)) == pytest.approx(20.085092, abs=1e-5)
    is_in_bin, residuals = encode_alphas(torch.tensor([0.3, 1.0]))
    assert is_in_bin.tolist() == [[True, True], [False, True]]
    expected = [0.955336, -0.295520, -0.955336, 0.295520]
    assert residuals[0].flatten().tolist() == pytest.approx(
        [*expected[:2], expected[2], expected[3]], abs=1e-6
    )
    center, dimensions = torch.tensor([[740.0, 200]]), torch.tensor([[1.5, 1, 4]])
    cuboid = lift(center, torch.tensor([20.0]), dimensions, torch.tensor([0.3]), CAMERA)
    assert cuboid[0, 3:].tolist() == pytest.approx([3.94, 1.323143, 19.995, 0.497396], abs=1e-5)
    assert_close(project(cuboid_centers(cuboid), CAMERA), center, 1e-6)


def test_every_angle_is_in_the_published_bins_and_comes_back():
    alphas = torch.linspace(-3.14, 3.14, 500)
    is_in_bin, residuals = encode_alphas(alphas)
    sixths = alphas / (math.pi / 6)
    assert is_in_bin.equal(
        torch.stack([(sixths < 1) | (sixths > 5), (sixths > -1) | (sixths < -5)], 1)
    )
    outputs = torch.cat([F.one_hot(is_in_bin.long()), residuals * is_in_bin[..., None]], -1)
    assert_close(decode_alphas(outputs), alphas, 1e-6)


def test_3d_losses_are_divided_by_slots_and_a_zoom_masks_only_depth_and_dimensions():
    maps = Maps("centernet_3d_tiny.py", batch=2, **{"model.bbox_head.coder.slots": 50})
    truth = truth_of([[13, 10, 29, 18]], [])
    losses = maps.losses(truth)
    assert losses["loss_depth"] == pytest.approx(0.1 * 19 / 100, rel=1e-5)
    assert losses["loss_dimensions"] == pytest.approx(7.1 / 300)
    assert losses["loss_wh"] == pytest.approx(0.1 * 6 / 200)
    assert losses["loss_orientation"] == pytest.approx(2 * math.log(2) / 100 + 2 * 0.5)
    truth.attributes["is_to_scale"][:] = False
    assert maps.losses(truth) == losses | dict(loss_depth=0, loss_dimensions=0)


@pytest.mark.parametrize("value", [-30, 30])
@pytest.mark.parametrize("name", ["tiny_giou", "pose_tiny", "3d_tiny_projected"])
def test_saturated_outputs_give_finite_losses_and_gradients(name, value):
    maps = Maps(f"centernet_{name}.py")
    maps.features.fill_(value).requires_grad_()
    loss = sum(maps.losses(truth_of([[13, 10, 69, 58]])).values())
    loss.backward()
    assert loss.isfinite() and maps.features.grad.isfinite().all()
    assert maps.features.grad[0, 0].abs().max() > 0.5  # the heatmap's
    if "3d" in name:
        assert maps.features.grad[0, maps.layers.depth_head.channels].abs().max() > 1e-3


def test_the_projected_middle_is_the_peak_and_gives_back_the_place():
    maps, truth = Maps("centernet_3d_tiny_projected.py"), truth_of([[40, 20, 120, 100]])
    truth.attributes["cuboids"][0, 0, 3:5] = torch.tensor([-15.6, -2.7])
    middle = project(cuboid_centers(truth.attributes["cuboids"][0, 0]), CAMERA) / 4
    x, y = middle.long().tolist()
    assert (x, y) == (14, 14)  # the box's centre is at (20, 15)
    maps["heatmap"][0, x, y, 0], maps["center"][0, x, y] = 30, middle.frac()
    maps["offset"][0, x, y], maps["wh"][0, x, y] = torch.tensor([6, 1]), 20
    maps["depth"][0, x, y], maps["dimensions"][0, x, y] = -math.log(20), torch.tensor([1.5, 1.6, 4])
    losses = maps.losses(truth)
    assert sum(losses.values()) - losses["loss_orientation"] == pytest.approx(0, abs=1e-3)
    found = maps.decode(ori_shape=(128, 192), camera=CAMERA.numpy())
    assert_close(found.cuboids[:, :6], truth.attributes["cuboids"][0, :, :6], 5e-4)


def test_cells_under_two_bumps_learn_the_smaller_box():
    maps, boxes = Maps("centernet_tiny_giou.py"), [[16, 16, 112, 112], [52, 40, 100, 88]]
    cells = torch.cartesian_prod(torch.arange(48), torch.arange(32)).view(48, 32, 2)
    is_small = ((cells - torch.tensor([19, 16])).abs() <= 3).all(-1, keepdim=True)
    maps["offset"][0] = torch.where(is_small, torch.tensor([19, 16]), 16) - cells
    maps["log_wh"][0] = 8 * torch.atanh(torch.where(is_small, 12 / 8, 24 / 8).log() / 8)
    assert maps.losses(truth_of(boxes))["loss_bbox"] == pytest.approx(0, abs=1e-5)
    maps["offset"][0, 10, 10] += 1  # the corner of the larger one's bump
    assert maps.losses(truth_of(boxes))["loss_bbox"] > 0


def test_flip_testing_averages_maps():
    maps = Maps("centernet_pose_tiny.py", batch=2, **{"model.test_cfg.flip": True})
    maps.features.normal_()
    plain = Maps("centernet_pose_tiny.py")
    plain.features[:] = maps.features[:1]
    order = torch.tensor([0, *(joint + 1 - 2 * (joint % 2 == 0) for joint in range(1, 17))])
    mirrored = {
        name: maps[name][1].flip(0) for name in ("heatmap", "joint_heatmap", "wh", "joints")
    }
    mirrored["joint_heatmap"] = mirrored["joint_heatmap"][..., order]
    joints = mirrored["joints"].unflatten(-1, (17, 2))[:, :, order] * torch.tensor([-1, 1])
    for name, values in dict(mirrored, joints=joints.flatten(2)).items():
        if "heatmap" in name:
            plain[name][0] = ((plain[name][0].sigmoid() + values.sigmoid()) / 2).logit()
        else:
            plain[name][0] = (plain[name][0] + values) / 2
    actual, expected = maps.decode(), plain.decode()
    for name, values in expected.items():
        assert_close(actual[name], values, 1e-5, name)


def test_both_stacks_are_supervised_and_only_the_last_is_decoded():
    head = MODELS.build(
        dict(
            load_config("centernet_hg104.py").model.bbox_head,
            in_channels=4,
            train_cfg=None,
            test_cfg=load_config("centernet_hg104.py").model.test_cfg,
        )
    )
    outputs, truth = head(torch.randn(2, 1, 4, 32, 48)), truth_of([[13, 10, 29, 18]])
    apart = [head.losses([stack], truth) for stack in outputs]
    for name, loss in head.losses(outputs, truth).items():
        assert apart[0][name] != apart[1][name] and loss == (apart[0][name] + apart[1][name]) / 2
    assert head.decode(outputs)["bboxes"].equal(head.decode(outputs[1:])["bboxes"])


@needs_current_torch
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["pose_tiny", "3d_tiny"])
def test_coordinates_do_not_depend_on_the_precision(name, dtype):
    """On features and first layers that both precisions hold exactly, a thousand cells out."""
    head = build_model(load_config(f"centernet_{name}.py")).bbox_head
    for branch in (module for key, module in head.named_children() if key.endswith("_head")):
        for parameter in branch[0].parameters():
            parameter.data.random_(-1, 2)
    features = torch.randint(-1, 2, (1, 16, 4, 1100)).float()
    expected = head.decode(head([features]))
    with torch.autocast("cpu", dtype):
        actual = head.decode(head([features.to(dtype)]))
    assert expected["bboxes"].max() > 4000
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Blobs(nn.Module):
    """A backbone that makes a head find each white square, with its true size."""

    def forward(self, images):
        white = F.avg_pool2d((images[:, :1] > 1.5).float(), 4)
        features = torch.zeros(len(images), 84, *white.shape[2:])
        features[:, :80] = -200
        for image, found in enumerate(white[:, 0]):
            along = [found.sum(0), found.sum(1)]
            center = torch.stack(
                [((torch.arange(len(a)) + 0.5) * a).sum() / a.sum() for a in along]
            )
            x, y = center.long().tolist()
            features[image, 0, y - 1 : y + 2, x - 1 : x + 2] = 0
            features[image, 0, y, x] = 9
            features[image, 80:82] = found.sum().sqrt()
            features[image, 82] = center[0] - torch.arange(len(along[0]))
            features[image, 83] = center[1] - torch.arange(len(along[1]))[:, None]
        return [features]


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [dict(type="Resize", scale=(400, 400), keep_ratio=True), dict(type="Pad", size=(416, 416))],
        [dict(type="Zoom", factor=1.5), dict(type="RandomFlip", prob=1.0)],
        [dict(type="FitWidthWarp", size=(320, 320))],
        "tta",
    ],
    ids=["as_it_is", "resize_and_pad", "mirrored", "warped", "tta"],
)
def test_any_test_pipeline_finds_the_object_where_it_is(steps):
    cfg = load_config("centernet_tiny.py")
    model = build_model(cfg).eval()
    model.backbone, model.neck, head = Blobs(), nn.Identity(), model.bbox_head
    head.heatmap_head, head.wh_head, head.offset_head = (
        Given(slice(*s)) for s in ((80,), (80, 82), (82, 84))
    )
    image = torch.zeros(131, 203, 3, dtype=torch.uint8)
    image[30:70, 120:160] = 255
    if steps == "tta":
        model, pipeline = MODELS.build(dict(cfg.tta_model, module=model)), cfg.tta_pipeline[1:]
    else:
        pipeline = [*steps, dict(type="PackDetInputs" if len(steps) != 1 else "PackPointInputs")]
    record = dict(img=image.numpy(), ori_shape=(131, 203), img_shape=(131, 203))
    found = model.test_step(pseudo_collate([Compose(pipeline)(record)]))[0].pred_instances
    assert found.bboxes[0].tolist() == pytest.approx([120, 30, 160, 70], abs=0.7)
    assert (found.scores > 0.3).sum() == 1


@pytest.fixture(scope="module")
def ours_and_stock():
    stock = build_model(stock_config("centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py"))
    for name, parameter in stock.named_parameters():  # as training would
        if "conv_offset" in name or name.endswith(("wh_head.0.weight", "offset_head.0.weight")):
            parameter.data.normal_(std=0.02)
    for branch in stock.bbox_head.children():
        if isinstance(branch, nn.Sequential):
            branch[2].weight.data.normal_(std=0.3)
    plain = dict(test_margin=None, color_jitter=None)
    changes = {"model.data_preprocessor": plain, "model.test_cfg.clip": False}
    ours = build_model(load_config("centernet_r18_dcn_stock.py", **changes))
    ours.precision = "fp32"  # as mmdet computes, also on a CPU that would train in bf16
    ours.load_state_dict(stock.state_dict(), strict=True)
    stock.data_preprocessor.pad_size_divisor = 32
    return ours, stock


@pytest.mark.parametrize("crowded", [False, True])
def test_losses_and_gradients_equal_stocks(ours_and_stock, crowded, request, monkeypatch):
    monkeypatch.setattr(F, "relu", relu_with_a_continuous_slope)
    if crowded:  # many share a cell
        batch = make_batch(*[((96, 128), random_boxes(300, 90).clamp(max=96))] * 2, classes=3)
    else:
        # With BatchNorm frozen: on a CPU, PyTorch's channels-last kernel sums large areas of
        # padding less exactly than its other one does, by up to 1e-3.
        batch = request.getfixturevalue("photos")
    ours, stock = (copy.deepcopy(model).train(crowded) for model in ours_and_stock)
    actual, expected = (losses_of(model, copy.deepcopy(batch)) for model in (ours, stock))
    assert_close(
        torch.stack([*actual.values()]) / torch.stack([*expected.values()]), torch.ones(4), 1e-4
    )
    (actual["loss"] + expected["loss"]).backward()
    for name, parameter in stock.bbox_head.named_parameters():
        assert_close(ours.bbox_head.get_parameter(name).grad, parameter.grad, 1e-4, name)


@torch.no_grad()
def test_detections_equal_stocks(ours_and_stock, photos):
    single = copy.deepcopy({key: values[:1] for key, values in photos.items()})
    single["data_samples"][0].set_metainfo(dict(border=[3, 0, 5, 0]))
    actual, expected = (
        model.eval().test_step(copy.deepcopy(single))[0].pred_instances for model in ours_and_stock
    )
    assert_same_detections(actual, expected)
