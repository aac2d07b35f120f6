"""Gaussian bumps on heatmaps. Maps are (B, C, H, W); cells are (x, y)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import backend, bumps_portable, verdicts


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
        covered = self._covered(height, width, within)
        return bumps_portable.windows(
            self._profiles(), self.cells, covered, self._reach(), height, width
        )

    def draw(self, labels: Tensor, shape: Sequence[int], within: Tensor | None = None) -> Tensor:
        """Heatmaps with each bump in the channel of its label. Of two, the higher stands."""
        _, channels, height, width = shape
        covered = self._covered(height, width, within)
        squares = torch.cat([self.cells, labels[..., None], covered], 2).int()
        arguments = self._profiles(), squares, self._reach(), height, width, channels
        heat = verdicts.call("gaussian_targets", bumps_portable.draw_bumps, *arguments)
        return heat.permute(0, 3, 1, 2)

    def _profiles(self) -> Tensor:
        return torch.stack([self.sigmas, self.heights], 2).float()

    def _reach(self) -> int:
        if backend.may_read(self.radii):
            return int((self.radii * (self.heights > 0)).max())
        return self.largest_radius

    def _covered(self, height: int, width: int, within: Tensor | None) -> Tensor:
        """(B, N, 4): each bump's first cell, and the cell past its last."""
        first, past = self.cells - self.radii[..., None], self.cells + self.radii[..., None] + 1
        if within is not None:
            return torch.cat([first.maximum(within[..., :2]), past.minimum(within[..., 2:])], 2)
        x, y = past[..., :1].clamp(max=width), past[..., 1:].clamp(max=height)
        return torch.cat([first.clamp(min=0), x, y], 2)
