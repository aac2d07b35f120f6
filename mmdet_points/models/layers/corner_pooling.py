from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from ...ops import corner_pool


class CornerPooling(nn.Module):
    """CornerNet's residual block around the sum of two poolings, such as "top" and "left"."""

    def __init__(
        self,
        channels: int,
        pooled_channels: int,
        directions: Sequence[str],
        norm_cfg: dict[str, Any],
    ) -> None:
        super().__init__()
        self.before = nn.ModuleDict(
            {
                d: ConvModule(channels, pooled_channels, 3, padding=1, norm_cfg=norm_cfg)
                for d in directions
            }
        )
        self.after = ConvModule(
            pooled_channels, channels, 3, padding=1, norm_cfg=norm_cfg, act_cfg=None
        )
        self.skip = ConvModule(channels, channels, 1, norm_cfg=norm_cfg, act_cfg=None)
        self.out = ConvModule(channels, channels, 1, norm_cfg=norm_cfg)

    def forward(self, x: Tensor) -> Tensor:
        first, second = (corner_pool(conv(x), direction) for direction, conv in self.before.items())
        return self.out(F.relu(self.after(first + second) + self.skip(x)))
