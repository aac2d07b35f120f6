"""The layers of the RepPoints head, under the names that published weights use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn

from ..coders import RepPointsCoder
from ..grid import Grid, Rows, flatten_levels
from ..layers.dense import PRIOR_LOGIT, on_rows, start_small, tower
from ..layers.gradient import scale_gradient
from ..layers.point_conv import PointConv


class RepPointsOutputs(NamedTuple):
    grid: Grid
    logits: Tensor  # (B * P, C)
    init_points: Tensor  # (B * P, K, 2), in strides from the location
    sample_positions: Tensor  # (B * P, K, 2), the same points, in cells of their map
    point_features: Tensor  # (B * P, channels), which `refined_points` samples


class RepPointsNetwork(BaseModule):
    """The network of `FastRepPointsHead`.

    Args:
        gradient_mul: The share of the gradient that reaches the points through the sampling.
        location_offset: Where a location stands in its cell. Published weights need 0.
        coder: The arguments of `RepPointsCoder`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        feat_channels: int = 256,
        point_feat_channels: int = 256,
        stacked_convs: int = 3,
        point_strides: Sequence[int] = (8, 16, 32, 64, 128),
        gradient_mul: float = 0.1,
        location_offset: float = 0.0,
        norm_cfg: dict[str, Any] | None = None,
        **coder: Any,
    ) -> None:
        super().__init__()
        self.num_classes, self.point_strides = num_classes, point_strides
        self.gradient_mul, self.location_offset = gradient_mul, location_offset
        self.coder = RepPointsCoder(**coder)

        kernel, hidden, channels = self.coder.kernel_size, point_feat_channels, self.coder.channels
        self.cls_convs = tower(in_channels, feat_channels, stacked_convs, norm_cfg=norm_cfg)
        self.reg_convs = tower(in_channels, feat_channels, stacked_convs, norm_cfg=norm_cfg)
        self.reppoints_cls_conv = PointConv(feat_channels, hidden, kernel)
        self.reppoints_cls_out = nn.Conv2d(hidden, num_classes, 1)
        self.reppoints_pts_init_conv = nn.Conv2d(feat_channels, hidden, 3, padding=1)
        self.reppoints_pts_init_out = nn.Conv2d(hidden, channels, 1)
        self.reppoints_pts_refine_conv = PointConv(feat_channels, hidden, kernel)
        self.reppoints_pts_refine_out = nn.Conv2d(hidden, channels, 1)
        is_moment = self.coder.transform_method == "moment"
        self.moment_transfer = nn.Parameter(torch.zeros(2)) if is_moment else None
        self.init_weights()

    def init_weights(self) -> None:
        start_small(*(m for m in self.modules() if isinstance(m, nn.Conv2d | PointConv)))
        start_small(self.reppoints_cls_out, bias=PRIOR_LOGIT)

    def forward(self, levels: Sequence[Tensor]) -> RepPointsOutputs:
        grid = Grid.of(levels, self.point_strides, self.location_offset)
        class_features = flatten_levels([self.cls_convs(level) for level in levels])
        point_maps = [self.reg_convs(level) for level in levels]

        hidden = flatten_levels([self.reppoints_pts_init_conv(level) for level in point_maps])
        points = self.coder.first_points(_read_out(self.reppoints_pts_init_out, hidden))
        positions = grid.in_cells(scale_gradient(points, self.gradient_mul))

        hidden = self.reppoints_cls_conv.sample(class_features, grid.maps, positions)
        logits = _read_out(self.reppoints_cls_out, hidden)
        return RepPointsOutputs(grid, logits, points, positions, flatten_levels(point_maps))

    def refined_points(self, outputs: RepPointsOutputs, rows: Rows) -> Tensor:
        """The second stage. No layer of it looks across cells, so it runs only on those given."""
        hidden = self.reppoints_pts_refine_conv.sample(
            outputs.point_features, outputs.grid.maps[rows], outputs.sample_positions[rows]
        )
        raw = _read_out(self.reppoints_pts_refine_out, hidden)
        return self.coder.moved_points(outputs.init_points[rows], raw)

    def pseudo_boxes(self, points: Tensor) -> Tensor:
        return self.coder.pseudo_boxes(points, self.moment_transfer)


def _read_out(conv: nn.Conv2d, hidden: Tensor) -> Tensor:
    return on_rows(conv, F.relu(hidden))
