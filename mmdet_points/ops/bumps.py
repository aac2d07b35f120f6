"""Gaussian bumps on heatmaps. Maps are (B, C, H, W); cells are (x, y)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import backend

if backend.TRITON_OBSTACLE is None:
    from . import bumps_triton


class Bumps(NamedTuple):
    """N Gaussians an image, each cut off at the square of its radius."""

    cells: Tensor  # (B, N, 2)
    radii: Tensor  # (B, N)
    heights: Tensor  # (B, N), where 0 is no bump
    largest_radius: int
    sigmas_across: float = 6  # the width of the square

    @property
    def sigmas(self) -> Tensor:
        return (2 * self.radii + 1) / self.sigmas_across

    def windows(
        self, height: int, width: int, within: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The cells around each bump, as rows of the flattened batch, and its values there.

        Both are (B, N, S). `within` (B, N, 4) confines each bump to a part of the map.
        """
        reach = self.largest_radius
        if backend.may_read(self.radii):
            reach = int((self.radii * (self.heights > 0)).max())
        steps = torch.arange(-reach, reach + 1, device=self.cells.device)
        radii = self.radii[..., None]
        profile = torch.exp(-0.5 * (steps / self.sigmas[..., None]).square()) * (
            steps.abs() <= radii
        )
        lines, values = [], []
        for axis, side in enumerate((width, height)):
            line = self.cells[..., axis, None] + steps
            low, high = (0, side) if within is None else within[..., axis::2, None].unbind(-2)
            values.append(profile * ((line >= low) & (line < high)))
            lines.append(line % side)  # spreads the zeros out, where clamping would pile them up
        images = torch.arange(len(self.cells), device=steps.device)[:, None, None]
        rows = ((images * height + lines[1]) * width)[..., None] + lines[0][..., None, :]
        bumps = (values[1][..., None] * values[0][..., None, :]).flatten(2)
        return rows.flatten(2), bumps.minimum(self.heights[..., None])

    def draw(self, labels: Tensor, shape: Sequence[int], within: Tensor | None = None) -> Tensor:
        """Heatmaps with each bump in the channel of its label. Of two, the higher stands."""
        batch, channels, height, width = shape
        if backend.use_triton(self.heights):  # windows would all be as large as the largest can be
            squares = torch.cat([self.cells, labels[..., None], self._covered(shape, within)], 2)
            profiles = torch.stack([self.sigmas, self.heights], 2).float()
            return bumps_triton.draw(squares.int(), profiles, height, width, channels).movedim(3, 1)
        rows, values = self.windows(height, width, within)
        heat = values.new_zeros(batch * height * width * channels)
        entries = rows * channels + labels[..., None]
        heat.scatter_reduce_(0, entries.flatten(), values.flatten(), "amax")
        return heat.view(batch, height, width, channels).permute(0, 3, 1, 2)

    def _covered(self, shape: Sequence[int], within: Tensor | None) -> Tensor:
        """(B, N, 4): each bump's first cell, and the cell past its last."""
        first, past = self.cells - self.radii[..., None], self.cells + self.radii[..., None] + 1
        if within is not None:
            return torch.cat([first.maximum(within[..., :2]), past.minimum(within[..., 2:])], 2)
        x, y = past[..., :1].clamp(max=shape[3]), past[..., 1:].clamp(max=shape[2])
        return torch.cat([first.clamp(min=0), x, y], 2)
