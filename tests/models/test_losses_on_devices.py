"""Targets and losses ask nothing of a device that some GPU lacks, and never make the host wait."""

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from mmdet_points.models.detectors.voting import vote
from mmdet_points.models.losses import unreduced
from mmdet_points.ops import backend
from tests.helpers import (
    TINY_CONFIGS,
    assert_close,
    build_model,
    load_config,
    losses_of,
    make_batch,
    random_boxes,
)

IOU_LOSSES = [
    dict(type="GIoULoss", loss_weight=2.0),
    dict(type="GIoULoss", eps=0.5),
    *(dict(type="IoULoss", mode=mode, loss_weight=3.0) for mode in ("log", "linear", "square")),
    dict(type="IoULoss", eps=0.1),
]
OTHER_BOX_LOSSES = [
    dict(type=f"{name}Loss")
    for name in (
        "L1",
        "SmoothL1",
        "BalancedL1",
        "MSE",
        "BoundedIoU",
        "DIoU",
        "CIoU",
        "EIoU",
        "SIoU",
    )
]


class Operators(TorchDispatchMode):
    """Records each operator's name with the types of its results."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        results = operator(*args, **kwargs or {})
        name = operator.overloadpacket.__name__.rstrip("_")
        self.seen |= {(name, r.dtype) for r in tree_flatten(results)[0] if torch.is_tensor(r)}
        return results

    def lacking_on_apples_gpus(self):
        return [
            s for s in self.seen if s[1] == torch.float64 or s == ("scatter_reduce", torch.long)
        ]


def box_pairs():
    """Random ones, and those that are equal, touch, share a side, are empty or are inside out."""
    box, empty = [2.0, 3, 12, 9], [0.0, 0, 0, 0]
    awkward = [box, [12, 3, 20, 9], [2, 3, 7, 9], [5, 5, 5, 5], [9, 8, 4, 4], empty, box, empty]
    truths = [box] * 6 + [empty] * 2
    return (torch.cat([random_boxes(500, 50), torch.tensor(rows)]) for rows in (awkward, truths))


@pytest.mark.parametrize("cfg", IOU_LOSSES, ids=str)
def test_iou_losses_have_mmdets_values_and_gradients(cfg):
    loss, (boxes, targets) = MODELS.build(cfg), box_pairs()
    boxes.requires_grad_()
    actual, expected = unreduced(loss, boxes, targets), loss(boxes, targets, None, None, "none")
    assert actual.equal(expected)
    torch.testing.assert_close(*(torch.autograd.grad(e.sum(), boxes) for e in (actual, expected)))
    assert unreduced(loss, boxes[:0], targets[:0]).shape == (0,)


@pytest.mark.parametrize("cfg", IOU_LOSSES + OTHER_BOX_LOSSES, ids=str)
def test_no_box_loss_exchanges_values_with_the_host(cfg):
    loss, (boxes, targets) = MODELS.build(cfg), box_pairs()
    with Operators() as operators:
        unreduced(loss, boxes.requires_grad_(), targets)
    assert "lift_fresh" not in dict(operators.seen)  # which makes a tensor of Python's numbers
    # The meta device has no values, so reading one raises, as does indexing by a mask.
    unreduced(loss, boxes.detach().to("meta").requires_grad_(), targets.to("meta")).sum().backward()


def test_mmdets_own_giou_does_copy_from_the_host():
    loss, pairs = MODELS.build(dict(type="GIoULoss")), list(box_pairs())
    with Operators() as operators:
        loss(*pairs)
    assert "lift_fresh" in dict(operators.seen)


@pytest.mark.parametrize("config", TINY_CONFIGS)
def test_losses_need_no_float64_and_no_int64_scatter(config):
    model = build_model(load_config(config, **{"model.precision": "fp32"}))
    batch = make_batch(*[((128, 128), [[5, 9, 60, 50], [30, 2, 120, 90]])] * 2)
    with Operators() as operators:
        losses_of(model, batch)
    assert not operators.lacking_on_apples_gpus()


def test_voting_in_float32_is_as_good_as_in_float64():
    boxes = 4000 + random_boxes(20, 900).repeat(30, 1) + torch.randn(600, 4)
    scores, labels = torch.rand(600), torch.arange(600) % 20
    with Operators() as operators:
        actual = vote(InstanceData(bboxes=boxes, scores=scores, labels=labels), 0.1, min_score=1)
    assert not operators.lacking_on_apples_gpus()
    weights = (actual.labels[:, None] == labels) * scores.double()
    assert_close(actual.bboxes, weights @ boxes.double() / weights.sum(1, keepdim=True), 1e-7)


@pytest.mark.parametrize("name", TINY_CONFIGS)
def test_no_operator_reads_a_value_inside_pytorch(name, monkeypatch):
    """Some, such as the gradient of `prod`, do so only on plain tensors, which no mode sees."""
    monkeypatch.setattr(backend, "is_compiling", lambda: True)  # for the fixed shapes of a GPU
    model = build_model(load_config(name))
    batch = make_batch(*[((127, 127), [[8, 12, 40, 50]])] * 2)
    with torch.profiler.profile() as profile:
        losses_of(model, batch)["loss"].backward()
    names = {event.name for event in profile.events()}
    assert "aten::convolution_backward" in names and not names & {"aten::item", "aten::nonzero"}
