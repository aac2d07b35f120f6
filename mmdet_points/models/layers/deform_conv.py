"""Deformable convolutions that predict their own offsets, with mmcv's state-dict keys.

An MMDetection backbone selects them by name: `dcn=dict(type="FastDCNv2")`.
"""

import math

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from ...ops.deform_conv import IntOrPair, deform_conv2d


class _SelfDeformingConv(nn.Module):
    """Not an `nn.Conv2d`, as initialisers and BatchNorm folding would take it for a plain one."""

    modulated: bool
    transposed, output_padding = False, (0, 0)  # mmcv's ConvModule reads these

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = _pair(kernel_size)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight = nn.Parameter(torch.empty(shape))
        has_bias = self.modulated if bias is None else bias  # mmcv's defaults
        self.bias = nn.Parameter(torch.zeros(out_channels)) if has_bias else None
        predicted = deform_groups * math.prod(self.kernel_size) * (3 if self.modulated else 2)
        self.conv_offset = nn.Conv2d(in_channels, predicted, kernel_size, stride, padding, dilation)
        self._start_weight()
        self.init_weights()

    def _start_weight(self) -> None:
        raise NotImplementedError

    def init_weights(self) -> None:
        """mmengine calls this after a parent's initialiser, which reaches `conv_offset` too."""
        for parameter in self.conv_offset.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        offset, mask = self.conv_offset(x), None
        if self.modulated:
            offset, mask = offset.split(offset.shape[1] // 3 * 2, 1)
            mask = mask.sigmoid()
        return deform_conv2d(
            x, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )


@MODELS.register_module()
class FastDCN(_SelfDeformingConv):
    """In place of mmcv's `DCN`."""

    modulated = False

    def _start_weight(self) -> None:
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")


@MODELS.register_module()
class FastDCNv2(_SelfDeformingConv):
    """In place of mmcv's `DCNv2`."""

    modulated = True

    def _start_weight(self) -> None:
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
