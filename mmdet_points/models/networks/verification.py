"""The corner and foreground branches of corner point verification."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from ..grid import flatten_levels
from ..layers.corner_pooling import CORNERS, CornerPooling
from ..layers.dense import PRIOR_LOGIT, start_small, tower


class VerificationOutputs(NamedTuple):
    foreground: Tensor  # (B * P, C) logits
    heat: Tensor  # (B * P, 2) logits: top-left, bottom-right
    offsets: Tensor  # (B * P, 2, 2): for each of the two, (dx, dy) in strides


class VerificationNetwork(nn.Module):
    CHANNELS = 6  # of the corner maps, which the towers' features gain

    def __init__(
        self, num_classes: int, channels: int, corner_dim: int, **conv_module: Any
    ) -> None:
        super().__init__()
        norm_cfg = conv_module["norm_cfg"]
        self.shared = tower(channels, channels, 1, **conv_module)
        self.foreground = nn.Conv2d(channels, num_classes, 1)
        self.embedding = ConvModule(channels, channels, 1, norm_cfg=norm_cfg)
        outputs: list[Any] = [nn.Conv2d(channels, 3, 3, padding=1) for _ in CORNERS]  # heat, dx, dy
        self.corners = nn.ModuleList(
            nn.Sequential(CornerPooling(channels, corner_dim, directions, norm_cfg, 1), output)
            for directions, output in zip(CORNERS.values(), outputs, strict=True)
        )
        start_small(self.shared[0].conv, *outputs)
        start_small(self.foreground, bias=PRIOR_LOGIT)
        for output in outputs:
            nn.init.constant_(output.bias[:1], PRIOR_LOGIT)

    def forward(
        self, levels: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor], VerificationOutputs]:
        """From the box tower's maps: embeddings to add to the towers, and corner maps to append."""
        shared = [self.shared(level) for level in levels]
        embeddings = [self.embedding(level) for level in shared]
        corner_maps = [
            torch.cat([corner(level + embedding) for corner in self.corners], 1)
            for level, embedding in zip(shared, embeddings, strict=True)
        ]
        rows = flatten_levels(corner_maps).float().unflatten(1, (2, 3))
        foreground = flatten_levels([self.foreground(level) for level in shared])
        return embeddings, corner_maps, VerificationOutputs(foreground, rows[..., 0], rows[..., 1:])
