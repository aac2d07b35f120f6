"""The losses of corner point verification, with RepPoints v2's weights."""

import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from ..coders.verification import corner_targets, foreground_weights
from ..grid import Grid
from ..ground_truth import GroundTruth
from ..losses.focal import gaussian_focal_loss
from ..networks.verification import VerificationOutputs
from .two_stage import count_positives

_GAUSSIAN_IOU = 0.7


def verification_losses(
    outputs: VerificationOutputs, grid: Grid, truth: GroundTruth
) -> dict[str, Tensor]:
    usable = grid.covered_by(truth.canvas_sizes)
    heat, is_peak, offsets = corner_targets(grid, truth.boxes, usable, _GAUSSIAN_IOU)
    peaks = count_positives(is_peak)  # (2,)

    def by_corner(rows: Tensor) -> Tensor:
        return rows.unflatten(0, usable.shape).transpose(1, 2)

    heat_loss = gaussian_focal_loss(by_corner(outputs.heat), heat, is_peak) * usable[:, None]
    errors = F.smooth_l1_loss(by_corner(outputs.offsets), offsets, reduction="none", beta=1 / 9)

    # The foreground counts by its weights, so that small objects matter; the rest, by its size.
    weights = foreground_weights(grid, truth, outputs.foreground.shape[1]).flatten(0, 1)
    is_covered = weights > 0
    terms = sigmoid_focal_loss(outputs.foreground.float(), is_covered.float())
    foreground = (terms * weights).sum() / weights.sum().clamp(min=1e-12)
    background = (terms * (~is_covered & usable.view(-1, 1))).sum() / is_covered.sum().clamp(min=1)
    return dict(
        loss_heatmap=0.25 * (heat_loss.sum((0, 2)) / peaks).mean(),
        loss_offset=((errors.sum(3) * is_peak).sum((0, 2)) / peaks).mean(),
        loss_foreground=0.1 * (foreground + background),
    )
