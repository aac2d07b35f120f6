"""What the heads that pick peaks from heatmaps share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .base import PointHead


class HeatmapHead(PointHead):
    def network_input(self, images: Tensor) -> Tensor:
        """With `test_cfg.flip`, the second half of the batch mirrors the first."""
        return torch.cat([images, images.flip(3)]) if self.test_cfg.get("flip") else images


def mean_over_stacks(losses: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    *earlier, last = losses
    return {
        name: sum((stack[name] for stack in earlier), last[name]) / len(losses) for name in last
    }
