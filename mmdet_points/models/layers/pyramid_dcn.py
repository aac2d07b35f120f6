"""Pyramid DCN (Duan et al., 2021): one deformable kernel that reads three levels of a pyramid."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..grid import Grid, flatten_levels
from .point_conv import PointConv


@MODELS.register_module()
class PyramidDCN(PointConv):
    """Tap k of cell p, displaced by d, reads a source level at r (p + d), r being the ratio of the
    two maps' sizes. The results for the sources are concatenated, so there are
    `sources * out_channels` channels.

    The sources of level l are l, l - 1 and l + 1; at either end of the pyramid, its own and the
    next two inwards. With `sources` below 3, only the first of these are read.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, sources: int = 3
    ) -> None:
        if sources not in (1, 2, 3):
            raise ValueError(f"expected 1, 2 or 3 sources, got {sources}")
        super().__init__(in_channels, out_channels, kernel_size)
        self.sources = sources
        nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, levels: Sequence[Tensor], offsets: Sequence[Tensor]) -> list[Tensor]:
        """Each level's offsets are (B, 2 K, H, W): (dy, dx) from the cell itself, for each tap."""
        grid = Grid.of(levels, [1] * len(levels), 0.0)
        points = flatten_levels(offsets).unflatten(1, (-1, 2)).flip(-1)
        return grid.as_levels(self.on_rows(flatten_levels(levels), grid, points))

    def sources_of(self, level: int, levels: int) -> list[int]:
        if levels < self.sources:
            raise ValueError(f"expected at least {self.sources} levels, got {levels}")
        steps = (0, 1, 2) if level == 0 else (0, -1, -2) if level == levels - 1 else (0, -1, 1)
        return [level + step for step in steps[: self.sources]]

    def on_rows(self, table: Tensor, grid: Grid, points: Tensor) -> Tensor:
        """The same on a flattened pyramid, with (B * P, K, 2) points as (dx, dy)."""
        own = grid.maps.view(grid.batch_size, -1, 3)
        of_level = [cells[:, 0] for cells in own.split(grid.level_sizes, 1)]
        by_level = []
        for level, size in enumerate(grid.level_sizes):
            sources = torch.stack([of_level[i] for i in self.sources_of(level, len(of_level))], 1)
            by_level.append(sources[:, None].expand(-1, size, -1, -1))
        maps = torch.cat(by_level, 1).flatten(0, 1)  # (B * P, sources, 3)
        ratios = maps[..., 1:] / grid.maps[:, None, 1:]
        positions = ratios[:, :, None] * grid.in_cells(points)[:, None]
        return self.sample(table, maps.flatten(0, 1), positions.flatten(0, 1)).view(
            maps.shape[0], -1
        )
