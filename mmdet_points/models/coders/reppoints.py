"""RepPoints: from raw outputs to points, and from points to pseudo boxes."""

import math

import torch
from torch import Tensor

from ...geometry.boxes import bounds, box_centers, box_sizes, boxes_around
from ..layers.gradient import scale_gradient

TRANSFORMS = ("moment", "minmax", "partial_minmax")


class RepPointsCoder:
    """Points are (..., K, 2) as (x, y), in strides from their location.

    Nothing is encoded: losses compare pseudo boxes with the objects' boxes.

    Args:
        transform_method: How points become a box.
        use_grid_points: The paper's box baseline. Each stage then regresses a box, as (dx, dy,
            dw, dh), and the points are the regular grid that spans it.
        center_init: Points start on their location, not on the grid of the starting square.
        point_base_scale: The side of that square, in strides.
        moment_mul: The share of its gradient that the moment box's learned scale receives.
    """

    def __init__(
        self,
        num_points: int = 9,
        transform_method: str = "moment",
        use_grid_points: bool = False,
        center_init: bool = True,
        point_base_scale: float = 4,
        moment_mul: float = 0.01,
    ) -> None:
        self.kernel_size = math.isqrt(num_points)
        if self.kernel_size**2 != num_points or num_points % 2 == 0 or num_points < 9:
            raise ValueError(f"expected 9, 25, 49, ... points, got {num_points}")
        if transform_method not in TRANSFORMS:
            raise ValueError(f"expected a transform in {TRANSFORMS}, got {transform_method!r}")
        self.transform_method, self.moment_mul = transform_method, moment_mul
        self.use_grid_points, self.center_init = use_grid_points, center_init
        self.point_base_scale = point_base_scale
        self.channels = 4 if use_grid_points else 2 * num_points

    def first_points(self, raw: Tensor) -> Tensor:
        grid = self._unit_grid(raw.device) * self.point_base_scale
        starts_on_grid = self.use_grid_points or not self.center_init
        return self.moved_points(grid if starts_on_grid else torch.zeros_like(grid), raw)

    def moved_points(self, points: Tensor, raw: Tensor) -> Tensor:
        """Applies one stage's (N, channels) output. No gradient reaches the earlier points."""
        points, raw = points.detach(), raw.float()
        if not self.use_grid_points:
            return points + raw.unflatten(1, (-1, 2)).flip(-1)  # published weights give (y, x)
        box = bounds(points)
        size = box_sizes(box).clamp(min=1e-6)
        center, size = box_centers(box) + size * raw[:, :2], size * raw[:, 2:].exp()
        return center[:, None] + size[:, None] * self._unit_grid(raw.device)

    def pseudo_boxes(self, points: Tensor, moment_transfer: Tensor | None) -> Tensor:
        """`moment_transfer` is the log of the moment box's half size in deviations, as (x, y)."""
        if moment_transfer is None:
            return bounds(
                points[..., :4, :] if self.transform_method == "partial_minmax" else points
            )
        points = points.mT.contiguous()  # a CPU reduces the last axis several times faster
        mean = points.mean(-1)
        # Unlike the root of a variance, a norm has a finite gradient where all points coincide.
        deviation = (points - mean[..., None]).norm(dim=-1) / math.sqrt(points.shape[-1] - 1)
        return boxes_around(
            mean, deviation * scale_gradient(moment_transfer, self.moment_mul).exp()
        )

    def _unit_grid(self, device: torch.device) -> Tensor:
        """(K, 2): the kernel's taps, row by row, spanning a square of side 1."""
        steps = torch.linspace(-0.5, 0.5, self.kernel_size, device=device)
        return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)
