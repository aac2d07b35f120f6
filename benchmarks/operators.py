"""Our operators beside mmcv's and torchvision's."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import mmcv.ops
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from mmdet_points.ops import corner_pool, deform_conv2d, soft_nms

from . import timing
from .pages import Row
from .timing import DEVICE, DTYPES, GPU, figure, milliseconds, ratio

DEFORMED_SHAPES = (
    [(2, 256, 100, 168), (8, 256, 100, 168), (16, 64, 128, 128)]
    if GPU
    else [(1, 256, 50, 84), (2, 64, 64, 64), (1, 512, 13, 21)]
)
Operator = Callable[..., Tensor]


def _both_ways(operator: Operator, inputs: list[Tensor], channels_last: bool) -> float:
    """Forward and backward, in the faster precision. The result has the first input's shape."""
    layout = torch.channels_last if channels_last else torch.contiguous_format

    def time_in(dtype: torch.dtype) -> float:
        leaves = [tensor.to(DEVICE, dtype, memory_format=layout).detach() for tensor in inputs]
        leaves = [leaf.requires_grad_() for leaf in leaves]
        return milliseconds(
            lambda: torch.autograd.grad(operator(*leaves), leaves, leaves[0], allow_unused=True), 3
        )

    return min(map(time_in, DTYPES))


def _row(name: str, peers: list[float], ours: float, least: float | None) -> Row:
    return name, *map(figure, (min(peers), ours)), figure(least), ratio(min(peers), ours)


def _deformable() -> Iterator[Row]:
    for shape in DEFORMED_SHAPES:
        batch, channels, height, width = shape
        offsets, weight = (
            torch.randn(batch, 18, height, width),
            torch.randn(channels, channels, 3, 3),
        )
        timed = partial(_both_ways, inputs=[torch.randn(shape), 3 * offsets, 0.01 * weight])
        peers = [
            timed(partial(torchvision.ops.deform_conv2d, padding=1), channels_last=False),
            timed(lambda *tensors: mmcv.ops.deform_conv2d(*tensors, 1, 1), channels_last=False),
        ]
        ours = timed(partial(deform_conv2d, padding=1), channels_last=True)
        plain = min(
            timed(lambda x, _, kernel: F.conv2d(x, kernel, padding=1), channels_last=layout)
            for layout in (False, True)
        )
        yield _row(f"Deformable 3x3, {' x '.join(map(str, shape))}", peers, ours, plain)


def _pooling() -> Iterator[Row]:
    inputs = [torch.randn(6, 128, 128, 128)]
    for direction in ("top", "left"):
        peer = _both_ways(mmcv.ops.CornerPool(direction), inputs, channels_last=False)
        ours = _both_ways(partial(corner_pool, direction=direction), inputs, channels_last=True)
        one_pass = _both_ways(torch.neg, inputs, channels_last=True)
        yield _row(f"Corner pooling, {direction}, 6 x 128 x 128 x 128", [peer], ours, one_pass)


def _suppression() -> Iterator[Row]:
    for count, classes in ((10_000, 1), (10_000, 80), (1_000, 1)):
        corners = torch.rand(count, 2, device=DEVICE) * 800
        boxes = torch.cat([corners, corners + 8 + torch.rand_like(corners) * 200], 1)
        scores = torch.rand(count, device=DEVICE)
        labels = torch.randint(classes, (count,), device=DEVICE)
        settings = dict(type="soft_nms", method="gaussian")
        theirs = partial(mmcv.ops.batched_nms, boxes, scores, labels, settings)
        ours = partial(soft_nms, boxes, scores, method="gaussian", labels=labels, max_count=100)
        name = f"Gaussian soft-NMS, {count:,} boxes, {classes} class{'es' * (classes > 1)}"
        yield _row(name, [milliseconds(theirs, 5)], milliseconds(ours, 5), None)


def operators(_: Path) -> Iterator[Row]:
    timing.require_compiled_mmcv()
    torch.manual_seed(0)
    yield "Operator", "Peer, ms", "Ours, ms", "Floor, ms", "Gain"
    for part in (_deformable, _pooling, _suppression):
        yield from part()
