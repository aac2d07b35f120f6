"""An object as two corners and a centre (Duan et al., 2019)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...geometry.boxes import box_centers, box_sizes, clamp_to, has_area
from ...ops.bumps import Bumps
from ..ground_truth import GroundTruth
from .heatmaps import Radius


class KeypointTargets(NamedTuple):
    bumps: Bumps
    offsets: Tensor  # (B, G, 2), from the cell to the point


class TripletCoder:
    """`decode(cell, offset)` of what `encode` gives is the point itself.

    Args:
        radius: The arguments of a `Radius`.
        pad_shortfall: The canvas is this much smaller than `stride` times the map: 511 for 128.
    """

    def __init__(
        self, stride: int = 4, pad_shortfall: int = 1, radius: Mapping[str, Any] | None = None
    ) -> None:
        self.stride, self.pad_shortfall, self.radius = stride, pad_shortfall, Radius(**radius or {})

    def canvas_side(self, cells: int) -> int:
        return self.stride * cells - self.pad_shortfall

    def _scaled(self, points: Tensor, height: int, width: int, power: int) -> Tensor:
        x, y = points.unflatten(-1, (-1, 2)).unbind(-1)
        across, down = ((self.canvas_side(side) / side) ** power for side in (width, height))
        return torch.stack([x * across, y * down], -1).flatten(-2)

    def encode(self, truth: GroundTruth, height: int, width: int) -> dict[str, KeypointTargets]:
        boxes = self._scaled(truth.clipped_boxes(margin=1), height, width, -1)
        radii, largest = self.radius(box_sizes(boxes)), self.radius.largest(height, width)
        points = dict(
            top_left=boxes[..., :2], bottom_right=boxes[..., 2:], center=box_centers(boxes)
        )
        targets = {}
        for kind, at in points.items():
            cells = clamp_to(at, width - 1, height - 1).long()
            bumps = Bumps(
                cells, radii, has_area(boxes).float(), largest, 5 if kind == "center" else 6
            )
            targets[kind] = KeypointTargets(bumps, at - cells)
        return targets

    def decode(self, cells: Tensor, offsets: Tensor, height: int, width: int) -> Tensor:
        return self._scaled(cells + offsets, height, width, 1)
