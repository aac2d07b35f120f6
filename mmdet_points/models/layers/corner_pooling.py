"""CornerNet's residual block around a pooling, and the two poolings of Keypoint Triplets."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...ops import center_pool, corner_pool

CORNERS = dict(top_left=("top", "left"), bottom_right=("bottom", "right"))


class _PoolingBlock(nn.Module):
    """Pools two views of a map, one for each name, and adds the result to the map."""

    def __init__(
        self,
        channels: int,
        pooled_channels: int,
        names: Sequence[str],
        norm_cfg: dict[str, Any] | None = None,
        out_kernel: int = 3,
    ) -> None:
        super().__init__()
        self.norm_cfg = norm_cfg or dict(type="BN")
        self.before = nn.ModuleDict({name: self._conv(channels, pooled_channels) for name in names})
        self.after = self._conv(pooled_channels, channels, act_cfg=None)
        self.skip = self._conv(channels, channels, 1, act_cfg=None)
        self.out = self._conv(channels, channels, out_kernel)

    def _conv(self, inputs: int, outputs: int, kernel: int = 3, **act: Any) -> ConvModule:
        return ConvModule(
            inputs, outputs, kernel, padding=kernel // 2, norm_cfg=self.norm_cfg, **act
        )

    def pooled(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.out(F.relu(self.after(self.pooled(x)) + self.skip(x)))


@MODELS.register_module()
class CornerPooling(_PoolingBlock):
    """The sum of two poolings, whose `names` are directions such as "top" and "left"."""

    def pooled(self, x: Tensor) -> Tensor:
        first, second = (corner_pool(conv(x), direction) for direction, conv in self.before.items())
        return first + second


@MODELS.register_module()
class CascadeCornerPooling(_PoolingBlock):
    """Each pooling first looks into the object, in the direction of the other one."""

    def __init__(
        self, channels: int, pooled_channels: int, names: Sequence[str], **block: Any
    ) -> None:
        super().__init__(channels, pooled_channels, names, **block)
        self.look = nn.ModuleDict({name: self._conv(channels, pooled_channels) for name in names})
        self.between = nn.ModuleDict(
            {
                n: nn.Conv2d(pooled_channels, pooled_channels, 3, padding=1, bias=False)
                for n in names
            }
        )

    def pooled(self, x: Tensor) -> Tensor:
        def cascade(direction: str, inwards: str) -> Tensor:
            seen = self.before[direction](x) + corner_pool(self.look[direction](x), inwards)
            return corner_pool(self.between[direction](seen), direction)

        first, second = self.before
        return cascade(first, second) + cascade(second, first)


@MODELS.register_module()
class CenterPooling(_PoolingBlock):
    """The maximum of a cell's column plus that of its row."""

    def __init__(self, channels: int, pooled_channels: int, **block: Any) -> None:
        super().__init__(channels, pooled_channels, ("columns", "rows"), **block)

    def pooled(self, x: Tensor) -> Tensor:
        return center_pool(self.before["columns"](x), self.before["rows"](x))
