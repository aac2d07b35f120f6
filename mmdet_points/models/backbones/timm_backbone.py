import math
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import UserError
from ..features import FeatureShape, Shapes
from .timm_models import create_trunk, pretrained_weights

STRIDES = (4, 8, 16, 32)
_INIT_KEYS = {"type", "checkpoint"}


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """One of timm's models, as a pyramid. A side of n pixels gives ceil(n / stride) cells.

    A plain ViT has one stride. As in ViTDet (Li et al., 2022), its last map is up- and downsampled
    to the others. If its patches are 14 pixels wide, it sees the image at 14/16 of its size.

    Args:
        name: In timm's registry, such as "convnext_tiny" or "resnet18.tv_in1k".
        strides: Of the maps to give.
        norm_eval: BatchNorm keeps its statistics in training, as small batches need.
        drop_path_rate: Of stochastic depth, in a model that has it.
        init_cfg: `dict(type="Pretrained")` for timm's weights, which `init_weights` downloads, or
            reads from the `checkpoint` in this dict. None leaves them random.
    """

    is_init: bool

    def __init__(
        self,
        name: str,
        strides: Sequence[int] = STRIDES,
        norm_eval: bool = False,
        drop_path_rate: float | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        if init_cfg and (init_cfg.get("type") != "Pretrained" or set(init_cfg) - _INIT_KEYS):
            raise UserError(
                "The init_cfg of a TimmBackbone is None, or has the type 'Pretrained' and "
                f"perhaps a checkpoint. It is {init_cfg}."
            )
        super().__init__(init_cfg)
        trunk = create_trunk(name, drop_path_rate=drop_path_rate)
        self.trunk, self.name, self.options = trunk.module, name, trunk.options
        self.norm_eval, self.is_channels_last = norm_eval, trunk.is_channels_last
        self.strides = list(strides)

        is_plain = len(set(trunk.strides)) == 1
        self.patch = max(trunk.strides)  # the trunk's input is a whole number of these,
        self.cell = 2 ** round(math.log2(self.patch))  # each of which stands for so many pixels
        own = [self.cell] * len(trunk.strides) if is_plain else trunk.strides
        last_of = {stride: index for index, stride in enumerate(own)}
        offered = [2**power for power in range(1, 8)] if is_plain else list(last_of)
        if not set(strides) <= set(offered):
            raise UserError(
                f"Feature maps of strides {self.strides} are needed, but timm's {name} gives "
                f"{offered}. Choose another backbone."
            )
        self.sources = [last_of[self.cell if is_plain else stride] for stride in strides]

        # Without BatchNorm, a stage ends in a sum that nothing has normalised, and may be huge.
        needs_norm = not any(isinstance(module, _BatchNorm) for module in self.trunk.modules())
        self.outputs: Any = nn.ModuleList(
            _Output(trunk.channels[source], own[source], stride, needs_norm or is_plain)
            for source, stride in zip(self.sources, strides, strict=True)
        )

    def output_shapes(self, inputs: Shapes) -> Shapes:
        return [output.shape for output in self.outputs]

    def init_weights(self) -> None:
        """Leaves out mmengine's, which would have some of timm's modules draw weights again."""
        if self.init_cfg and not self.is_init:
            file = self.init_cfg.get("checkpoint")
            self.trunk.load_state_dict(pretrained_weights(self.name, self.options, file))
        self.is_init = True

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for module in self.trunk.modules() if self.norm_eval else ():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[2:]
        if height % self.cell or width % self.cell:  # strided layers would drop the remainder
            images = F.pad(images, (0, -width % self.cell, 0, -height % self.cell))
        if self.patch != self.cell:
            shape = [side // self.cell * self.patch for side in images.shape[2:]]
            images = F.interpolate(images, shape, mode="bilinear")
        maps = self.trunk(images)
        if self.is_channels_last:
            maps = [values.permute(0, 3, 1, 2) for values in maps]
        return [
            output(maps[source])[..., : _cells(height, stride), : _cells(width, stride)]
            for output, source, stride in zip(self.outputs, self.sources, self.strides, strict=True)
        ]


class _Output(nn.Sequential):
    """Takes one of the trunk's maps to a stride. Where that is its own, it at most normalises."""

    def __init__(self, channels: int, own_stride: int, stride: int, with_norm: bool) -> None:
        from timm.layers import LayerNorm2d

        super().__init__()
        if with_norm:
            self.append(LayerNorm2d(channels))
        if stride < own_stride:
            factor = own_stride // stride
            self.append(nn.ConvTranspose2d(channels, channels // factor, factor, factor))
            channels //= factor
        elif stride > own_stride:
            self.append(nn.MaxPool2d(stride // own_stride, ceil_mode=True))
        self.shape = FeatureShape(channels, stride)


def _cells(pixels: int, stride: int) -> int:
    return (pixels + stride - 1) // stride
