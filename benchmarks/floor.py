"""The floor of a model: its dense layers alone, each deformable convolution replaced by a plain
one.

It has no targets, losses or decoding, and none of the branches that run only at some cells.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.config import Config
from torch import Tensor, nn

from mmdet_points.models.layers import FastDCN, FastDCNv2
from mmdet_points.models.layers.point_conv import PointConv
from mmdet_points.models.layers.shortcuts import add_shortcuts
from mmdet_points.models.networks import LSNetOutputs, RepPointsOutputs
from mmdet_points.models.networks.matrixnet import MatrixOutputs
from mmdet_points.models.networks.triplets import TripletOutputs

from . import timing
from .timing import GPU, Batch, Step


class _PlainRows(nn.Module):
    """Stands in for a `PointConv`'s sampling: it reads the rows as one map, 64 cells wide."""

    def __init__(self, layer: PointConv) -> None:
        super().__init__()
        self.conv = nn.Conv2d(*layer.weight.shape[1::-1], 3, padding=1, bias=False)

    def forward(self, table: Tensor, maps: Tensor, positions: Tensor) -> Tensor:
        cells = F.pad(table, (0, 0, 0, -len(table) % 64)).view(1, -1, 64, table.shape[1])
        sources = cells.permute(0, 3, 1, 2).expand(len(maps) // len(table), -1, -1, -1)
        return self.conv(sources).permute(2, 3, 0, 1).flatten(0, 2)[: len(maps)]


def _without_deformation(cfg: Config) -> Any:
    model = timing.built(cfg)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, FastDCN | FastDCNv2):
            sizes = layer.in_channels, layer.out_channels, layer.kernel_size
            plain = nn.Conv2d(*sizes, layer.stride, layer.padding, groups=layer.groups, bias=False)
            parent, _, own = name.rpartition(".")
            setattr(model.get_submodule(parent), own, plain)
        elif isinstance(layer, PointConv):
            layer.plain = _PlainRows(layer)
            layer.sample = layer.plain.forward
    add_shortcuts(model)
    return model.to(timing.DEVICE, memory_format=torch.channels_last)


def _dense(outputs: Any, training: bool) -> list[Tensor]:
    match outputs:
        case RepPointsOutputs():
            return [outputs.logits, outputs.init_points]
        case LSNetOutputs():
            return [outputs.logits, *outputs.init_vectors.values(), *outputs.features.values()]
        case MatrixOutputs():
            return list(outputs.maps.values())
    stacks = outputs if training else outputs[-1:]
    if isinstance(stacks[0], TripletOutputs):
        stacks = [stack.of(kind) for stack in stacks for kind in stack.layers]
    return [
        layer(stack.features)
        for stack in stacks
        for name, layer in stack.layers.named_children()
        if name.endswith("heatmap_head")
    ]


def training_steps(cfg: Config, batch: Batch) -> Iterator[Step]:
    model = _without_deformation(cfg)
    model.tensor_losses = lambda images, _: dict(
        loss=sum(values.float().square().mean() for values in _dense(model._forward(images), True))
    )
    yield timing.training_step(timing.compiled(model), cfg, batch)


def predictions(cfg: Config, batch: Batch) -> Iterator[Step]:
    model = _without_deformation(cfg).eval()
    images = model.bbox_head.network_input(model.data_preprocessor(batch)["inputs"])

    def forward() -> list[Tensor]:
        with torch.no_grad(), model._autocast():
            return _dense(model._forward(images), False)

    torch._dynamo.reset()
    yield torch.compile(forward, mode="reduce-overhead") if GPU else forward
