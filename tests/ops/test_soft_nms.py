import math
import sys

import mmcv.ops
import pytest
import torch
import torchvision
from torch.utils._python_dispatch import TorchDispatchMode

from mmdet_points.models.suppression import suppress
from mmdet_points.ops import backend, merge_boxes, soft_nms, verdicts
from tests.helpers import assert_close, needs_compiled_mmcv, random_boxes


@pytest.mark.parametrize(
    ("method", "lowered"), [("linear", 0.8 * 0.5), ("gaussian", 0.8 * math.exp(-0.25 / 0.5))]
)
def test_an_overlapped_box_drops_behind_a_free_one(method, lowered):
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5], [20, 20, 30, 30]])
    kept, scores = soft_nms(boxes, torch.tensor([0.9, 0.8, 0.6]), method=method)
    assert kept.tolist() == [0, 2, 1]
    assert scores.tolist() == pytest.approx([0.9, 0.6, lowered])


def test_the_naive_method_is_nms():
    boxes, scores = random_boxes(200, 100), torch.rand(200) + 0.01
    assert soft_nms(boxes, scores, method="naive")[0].equal(torchvision.ops.nms(boxes, scores, 0.3))


def test_no_boxes(device):
    kept, scores = soft_nms(torch.zeros(0, 4, device=device), torch.zeros(0, device=device))
    assert kept.shape == scores.shape == (0,) and kept.dtype == torch.long


def naive(boxes, scores, labels, corner_scores, method, min_score, exponent):
    """One box at a time, with widths counted inclusively. Gives (index, score, merged box)."""
    waiting, kept = dict(enumerate(scores.tolist())), []
    widened = boxes + torch.tensor([0, 0, 1, 1])
    ious = (torchvision.ops.box_iou(widened, widened) * (labels[:, None] == labels)).tolist()
    while waiting:
        best = max(waiting, key=waiting.get)
        score, shares = waiting.pop(best), torch.eye(len(boxes))[best]
        for other in list(waiting):
            iou = ious[best][other]
            factor = math.exp(-(iou**2) / 0.5) if method == "gaussian" else 1 - iou * (iou >= 0.3)
            shares[other] = (1 - factor) ** exponent
            waiting[other] *= factor
            if waiting[other] < min_score:
                del waiting[other]
        weights = shares[:, None] * corner_scores[:, [0, 0, 1, 1]]
        kept.append((best, score, (weights * boxes).sum(0) / weights.sum(0)))
    return kept


@pytest.mark.parametrize("method", ["linear", "gaussian"])
def test_a_batch_of_classes_equals_a_loop(device, method, monkeypatch):
    if not backend.TRITON_OBSTACLE:  # so that the kernel takes several blocks
        monkeypatch.setitem(sys.modules["mmdet_points.ops.soft_nms_triton"].SETTINGS, "BLOCK", 32)
    counts, limit = [70, 0, 9], 30
    boxes, labels = random_boxes(3 * 70, 30).view(3, 70, 4), torch.randint(2, (3, 70))
    corner_scores = torch.rand(3, 70, 2)
    is_box = torch.arange(70) < torch.tensor(counts)[:, None]
    scores = torch.where(is_box, corner_scores.mean(2), -torch.inf)
    settings = dict(method=method, min_score=0.2, offset=1, labels=labels.to(device))
    inputs = boxes.to(device), scores.to(device)
    kept, lowered = soft_nms(*inputs, max_count=limit, **settings)
    merged = merge_boxes(*inputs, kept, corner_scores.to(device), 2, **settings)
    for image, count in enumerate(counts):
        own = (values[image, :count] for values in (boxes, scores, labels, corner_scores))
        expected = naive(*own, method, 0.2, 2)[:limit]
        assert kept[image].tolist() == [i for i, _, _ in expected] + [-1] * (limit - len(expected))
        for turn, (_, score, box) in enumerate(expected):
            assert lowered[image, turn].item() == pytest.approx(score, abs=1e-5)
            assert_close(merged[image, turn], box, 1e-5)


@pytest.mark.parametrize("device", ["triton"], indirect=True)
def test_the_kernel_suppresses_as_mmcv_does_even_at_the_threshold(device, monkeypatch):
    boxes = torch.stack([random_boxes(60, 40) for _ in range(2)])
    boxes[0, :2] = torch.tensor([[100, 100, 104, 104], [100, 100, 104, 102]])
    scores = torch.rand(2, 60) / 2
    scores[0, :2] = torch.tensor([0.9, 0.8])
    found = dict(bboxes=boxes, scores=scores, labels=(torch.arange(60) // 30).expand(2, -1))
    settings = dict(type="nms", iou_threshold=0.5), 50, 0.05
    actual = suppress({name: values.to(device) for name, values in found.items()}, *settings)
    monkeypatch.setattr(verdicts, "approves", lambda *_: False)
    expected = suppress(found, *settings)
    is_found = expected["scores"] > 0
    assert actual["scores"].cpu().equal(expected["scores"]) and expected["scores"][0, 1] == 0.8
    assert actual["bboxes"].cpu()[is_found].equal(expected["bboxes"][is_found])


def test_merging_is_exact_to_the_last_bit_without_float64():
    class NoDoubles(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            assert getattr(result, "dtype", None) != torch.float64, operator
            return result

    boxes, corner_scores = 4000 + random_boxes(300, 5, 60), torch.rand(300, 2)
    scores, settings = corner_scores.mean(1), dict(method="gaussian", offset=1)
    kept, _ = soft_nms(boxes, scores, max_count=5, **settings)
    with NoDoubles():
        merged = merge_boxes(boxes, scores, kept, corner_scores, 2, **settings)
    exact = boxes.double(), scores, torch.zeros(300), corner_scores.double()
    expected = torch.stack([box for *_, box in naive(*exact, "gaussian", 1e-3, 2)[:5]])
    assert (merged - expected).abs().max() <= 2**-12  # the spacing of float32 at 4000


@needs_compiled_mmcv
@pytest.mark.parametrize("method", ["linear", "gaussian"])
def test_the_best_of_all_classes_equal_mmcvs(method):
    boxes, scores, labels = random_boxes(2000, 300), torch.rand(2000), torch.randint(5, (2000,))
    expected, order = mmcv.ops.batched_nms(
        boxes, scores, labels, dict(type="soft_nms", method=method)
    )
    kept, lowered = soft_nms(boxes, scores, method=method, labels=labels, max_count=100)
    assert kept.equal(order[:100])
    assert_close(lowered, expected[:100, 4], 1e-5)


@pytest.mark.parametrize(
    ("second", "exponent", "score", "merged"),
    [
        ((0.8, 0.8), 10, 0.209719, (0.407806, 99.407806)),
        ((0.8, 0.6), 6, 0.183504, (1.254435, 99.971286)),
    ],
    ids=["triplets", "matrixnet"],
)
def test_worked_merging(second, exponent, score, merged):
    boxes, corners = (
        torch.tensor([[0.0, 0, 99, 99], [10, 0, 109, 99]]),
        torch.tensor([(0.9, 0.9), second]),
    )
    settings = dict(method="gaussian", offset=1)
    kept, scores = soft_nms(boxes, corners.mean(1), **settings)
    assert scores.tolist() == pytest.approx([0.9, score], abs=1e-6)
    result = merge_boxes(boxes, corners.mean(1), kept, corners, exponent, **settings)
    assert result.flatten().tolist() == pytest.approx(
        [merged[0], 0, merged[1], 99, *boxes[1].tolist()], abs=1e-5
    )
