"""What our models are timed against: stock's configs, and for LSNet, torchvision's operator."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from unittest import mock

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from mmdet_points.checks import peers
from mmdet_points.checks.bench import Batch, Step
from mmdet_points.models.grid import Grid, flatten_levels
from mmdet_points.models.layers import PyramidDCN
from mmdet_points.runs import Draft

from .timing import BENCH, DEVICE, GPU


def training_steps(config: str, batch: Batch) -> Iterator[Step]:
    if config in peers.PEERS:
        yield from peers.training_steps(BENCH, config, batch)
    elif config == "lsnet_bbox_r50_fpn":
        yield from _on_torchvision(config, batch)


def _on_torchvision(config: str, batch: Batch) -> Iterator[Step]:
    """Our own model, eager, and with PyTorch's own plain layers."""
    with (
        mock.patch.object(PyramidDCN, "on_rows", _torchvision_pyramid),
        mock.patch("mmdet_points.models.detectors.detector.with_winograd", nullcontext),
        mock.patch(
            "mmdet_points.models.layers.deform_conv.deform_conv2d", torchvision.ops.deform_conv2d
        ),
    ):
        for precision in ("fp32", "fp16") if GPU else ("fp32",):
            cfg = Draft(config, {"model.precision": precision}).cfg
            yield BENCH.training_step(BENCH.built(cfg), cfg, batch)


def _torchvision_pyramid(layer: PyramidDCN, table: Tensor, grid: Grid, points: Tensor) -> Tensor:
    """That operator ties the output's size to the input's, which padding and a stride undo."""
    levels = grid.as_levels(table)
    taps = torch.cartesian_prod(*[torch.arange(-1, 2, device=DEVICE)] * 2)[:, :, None, None]
    results = []
    for index, at in enumerate(grid.as_levels(grid.in_cells(points).flip(-1).flatten(1))):
        size = at.shape[2:]
        axes = (torch.arange(side, device=DEVICE) for side in size)
        cells = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        parts = []
        for source in (levels[other] for other in layer.sources_of(index, len(levels))):
            ratios = [theirs / own for theirs, own in zip(source.shape[2:], size, strict=True)]
            stride = math.ceil(max(ratios))
            below, right = (
                own * stride - theirs for theirs, own in zip(source.shape[2:], size, strict=True)
            )
            wanted = torch.stack([at[:, axis::2] * ratios[axis] for axis in (0, 1)], 2)
            offset = (wanted - cells * stride - taps).flatten(1, 2)
            padded = F.pad(source, (0, right, 0, below))
            parts.append(
                torchvision.ops.deform_conv2d(padded, offset, layer.weight, None, stride, 1)
            )
        results.append(torch.cat(parts, 1))
    return flatten_levels(results)
