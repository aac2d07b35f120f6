"""The cells of a feature pyramid, flattened over its levels, so that nothing loops over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..geometry.boxes import box_corners
from ..ops.backend import may_read

Rows = Tensor | slice
"""Selects among the B * P cells of a batch."""


@dataclass
class Grid:
    cells: Tensor  # (P, 2), column and row within the level
    strides: Tensor  # (P,)
    locations: Tensor  # (P, 2), x and y in pixels
    maps: Tensor  # (B * P, 3), the map of each cell, as `deform_linear` takes it
    level_shapes: list[tuple[int, int]]
    batch_size: int

    @classmethod
    def of(cls, levels: Sequence[Tensor], strides: Sequence[int], offset: float) -> "Grid":
        """`offset` is where a location stands in its cell: 0 at the corner, 0.5 in the middle."""
        batch, device = levels[0].shape[0], levels[0].device
        level_sizes = [level.shape[2] * level.shape[3] for level in levels]
        described = []
        for index, (level, stride) in enumerate(zip(levels, strides, strict=True)):
            height, width = level.shape[2:]
            cell = torch.arange(height * width, dtype=torch.int32, device=device)
            constants = (stride, sum(level_sizes[:index]), width, height)
            columns = [cell % width, cell // width, *(torch.full_like(cell, c) for c in constants)]
            described.append(torch.stack(columns, 1))
        table = torch.cat(described)
        cells, cell_strides = table[:, :2].float(), table[:, 2].float()
        maps = table[:, 3:].repeat(batch, 1, 1)
        maps[..., 0] += torch.arange(batch, dtype=torch.int32, device=device)[:, None] * len(table)
        locations = (cells + offset) * cell_strides[:, None]
        shapes = [(level.shape[2], level.shape[3]) for level in levels]
        return cls(cells, cell_strides, locations, maps.flatten(0, 1), shapes, batch)

    @property
    def level_sizes(self) -> list[int]:
        return [height * width for height, width in self.level_shapes]

    def as_levels(self, table: Tensor) -> list[Tensor]:
        """Undoes `flatten_levels`."""
        levels = table.unflatten(0, (self.batch_size, -1)).split(self.level_sizes, 1)
        return [
            level.unflatten(1, shape).permute(0, 3, 1, 2)
            for level, shape in zip(levels, self.level_shapes, strict=True)
        ]

    def covered_by(self, sizes: Tensor) -> Tensor:
        """(B, P): which cells start within images of these (B, 2) widths and heights."""
        return (self.cells * self.strides[:, None] < sizes[:, None]).all(-1)

    def at(self, values: Tensor, rows: Rows) -> Tensor:
        """The entries of a (P, ...) tensor, such as `strides`, for rows of the batch."""
        if isinstance(rows, Tensor):
            return values[rows % len(values)]
        return values.expand(self.batch_size, *values.shape).flatten(0, 1)[rows]

    def in_pixels(self, points: Tensor, rows: Rows) -> Tensor:
        """Places (N, K, 2) points, given in strides from the locations of N rows."""
        strides, locations = self.at(self.strides, rows), self.at(self.locations, rows)
        return points * strides[:, None, None] + locations[:, None]

    def boxes_in_pixels(self, boxes: Tensor, rows: Rows) -> Tensor:
        return self.in_pixels(box_corners(boxes), rows).flatten(1)

    def in_strides(self, points: Tensor, rows: Rows) -> Tensor:
        """Undoes `in_pixels`."""
        strides, locations = self.at(self.strides, rows), self.at(self.locations, rows)
        return (points - locations[:, None]) / strides[:, None, None]

    def in_cells(self, points: Tensor) -> Tensor:
        """Every row's (K, 2) points as positions on its own map, which is where they sample."""
        return points + self.at(self.cells, slice(None))[:, None]

    def by_image(self, **fields: Tensor) -> dict[str, Tensor]:
        """Unflattens tensors that have as many entries for each image."""
        return {name: values.unflatten(0, (self.batch_size, -1)) for name, values in fields.items()}


def flatten_levels(levels: Sequence[Tensor]) -> Tensor:
    """Maps of shape (B, channels, H, W) become one table of shape (B * P, channels)."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1).flatten(0, 1)


def top_by_level(values: Tensor, level_sizes: Sequence[int], count: int) -> Tensor:
    """The indices of the `count` largest values of each level, along the last axis."""
    best = [
        level.topk(min(count, level.shape[-1]), sorted=False).indices + sum(level_sizes[:index])
        for index, level in enumerate(values.split(list(level_sizes), -1))
    ]
    return torch.cat(best, -1)


def rows_holding(needed: Tensor) -> Rows:
    """Rows that include all those marked in `needed`; the caller masks any others.

    A CPU gains by computing only the marked ones. Where shapes are fixed, this is every row.
    """
    if not may_read(needed):
        return slice(None)
    # oneDNN builds and keeps a bf16 product for each count of rows, so the counts are rounded up.
    # There is at least one: on none, some losses cut the graph, which stalls a distributed run.
    count = max(int(needed.count_nonzero()), 1)
    unit = max(2 ** (count.bit_length() - 2), 32)
    is_filler = (~needed).cumsum(0) <= count + -count % unit - needed.count_nonzero()
    return (needed | is_filler).nonzero()[:, 0]
