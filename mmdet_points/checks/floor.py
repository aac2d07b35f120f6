"""The floor of a model: its dense layers alone, with a plain convolution for each deformable one.

It has no targets, losses or decoding, and none of the branches that run only at some cells.
"""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.config import Config
from torch import Tensor, nn

from ..models.detections import Detections
from ..models.detectors import PointDetector
from ..models.ground_truth import GroundTruth
from ..models.layers import FastDCN, FastDCNv2, PyramidDCN
from ..models.layers.point_conv import PointConv
from ..models.networks import LSNetOutputs, RepPointsOutputs
from ..models.networks.matrixnet import MatrixOutputs
from ..models.networks.triplets import TripletOutputs
from .bench import Batch, Bench, Step


def training_step(bench: Bench, cfg: Config, batch: Batch, compiled: bool = False) -> Step:
    model = bench.built(cfg, type=_Floor)
    return bench.training_step(model, cfg, batch, fast=True, compiled=compiled)


def prediction(bench: Bench, cfg: Config, batch: Batch) -> Step:
    model = bench.built(cfg, type=_Floor).eval()
    images = model.data_preprocessor(batch)["inputs"]
    return torch.no_grad()(lambda: model.fastest_proposals(images))


class _Floor(PointDetector):
    def init_weights(self) -> None:
        super().init_weights()
        for parent in list(self.modules()):
            for name, layer in parent.named_children():
                if plain := _without_deformation(layer):
                    setattr(parent, name, plain.to(memory_format=torch.channels_last))

    def tensor_losses(self, images: Tensor, truth: GroundTruth) -> dict[str, Tensor]:
        outputs = _dense(self._forward(images), training=True)
        return dict(loss=torch.stack([values.float().square().mean() for values in outputs]).sum())

    def tensor_proposals(self, images: Tensor) -> Detections:
        outputs = _dense(self._forward(self.bbox_head.network_input(images)), training=False)
        return dict(scores=outputs[0][(0,) * outputs[0].ndim].sigmoid().view(1, 1))


def _without_deformation(layer: Any) -> Any:
    if isinstance(layer, FastDCN | FastDCNv2):
        sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride
        return nn.Conv2d(*sizes, padding=layer.padding, groups=layer.groups, bias=False)
    if isinstance(layer, PointConv):
        out_channels, in_channels, kernel_size, _ = layer.weight.shape
        return _PlainRows(in_channels, out_channels, kernel_size, getattr(layer, "sources", 1))
    return None


class _PlainRows(PyramidDCN):
    """Reads the rows as one map, 64 cells wide, wherever it is asked to sample."""

    def sample(self, table: Tensor, maps: Tensor, positions: Tensor) -> Tensor:
        cells = F.pad(table, (0, 0, 0, -len(table) % 64)).view(1, -1, 64, table.shape[1])
        sources = cells.permute(0, 3, 1, 2).expand(len(maps) // len(table), -1, -1, -1)
        result = F.conv2d(sources, self.weight, None, padding=self.weight.shape[2] // 2)
        return result.permute(2, 3, 0, 1).flatten(0, 2)[: len(maps)]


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
