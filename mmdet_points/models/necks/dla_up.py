"""The iterative deep aggregation that takes DLA's four levels up to one map of stride 4."""

from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..features import FeatureShape, Shapes, require_pyramid


class _Merge(nn.Module):
    def __init__(self, in_channels: int, channels: int, factor: int, deformable: bool) -> None:
        super().__init__()
        conv_cfg = dict(type="FastDCNv2") if deformable else None
        self.proj, self.node = (
            ConvModule(inputs, channels, 3, padding=1, conv_cfg=conv_cfg, norm_cfg=dict(type="BN"))
            for inputs in (in_channels, channels)
        )
        # The authors' bias. ConvModule would warn that it is of no use before a norm.
        for block in (self.proj, self.node) if deformable else ():
            block.conv.bias = nn.Parameter(torch.zeros(channels))
        self.up = nn.ConvTranspose2d(
            channels, channels, 2 * factor, factor, factor // 2, groups=channels, bias=False
        )
        bilinear = 1 - (torch.arange(2 * factor) - (factor - 0.5)).abs() / factor
        self.up.weight.data[:] = bilinear[:, None] * bilinear

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        projected = self.proj(deep)
        if not projected.is_cpu:
            return self.node(self.up(projected) + skip)
        with torch.autocast("cpu", enabled=False):  # oneDNN has only slow code for this in bf16
            upsampled = self.up(projected.to(self.up.weight.dtype))
        return self.node(upsampled + skip)


class _Aggregation(nn.ModuleList):
    """Merges deeper and deeper maps into the first one. Returns it, and every step."""

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        merged = [maps[0]]
        for merge, deep in zip(self, maps[1:], strict=True):
            merged.append(merge(deep, merged[-1]))
        return merged


@MODELS.register_module()
class DLAUpNeck(nn.Module):
    """Takes maps whose strides double, finest first. Gives one, as wide and fine as the first."""

    def __init__(self, in_channels: Sequence[int], deformable: bool = True) -> None:
        super().__init__()
        levels = len(in_channels)
        self.dla_up = nn.ModuleList(
            _Aggregation(
                _Merge(in_channels[level + 1], in_channels[level], 2, deformable)
                for _ in range(level + 1, levels)
            )
            for level in reversed(range(levels - 1))
        )
        self.ida_up = _Aggregation(
            _Merge(in_channels[level], in_channels[0], 2**level, deformable)
            for level in range(1, levels - 1)
        )

    def output_shapes(self, inputs: Shapes) -> Shapes:
        return [FeatureShape(inputs[0].channels, require_pyramid(self, inputs))]

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor]:
        *skips, deepest = maps
        merged, results = [deepest], []
        for aggregation, skip in zip(self.dla_up, reversed(skips), strict=True):
            merged = aggregation([skip, *merged])
            results.append(merged[-1])
        return (self.ida_up(results[::-1])[-1],)
