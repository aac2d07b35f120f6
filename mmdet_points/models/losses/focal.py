import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss


@MODELS.register_module()
class LogitFocalLoss(nn.Module):
    """Sigmoid focal loss in float32, from operators that torch.compile can fuse."""

    def __init__(self, alpha: float = 0.25, gamma: float = 2.0, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.alpha, self.gamma, self.loss_weight = alpha, gamma, loss_weight

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(N, C) logits and (N,) labels give (N,) losses. A label of no class is background."""
        is_label = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
        loss = sigmoid_focal_loss(logits.float(), is_label.float(), self.alpha, self.gamma)
        return self.loss_weight * loss.sum(1)


@MODELS.register_module()
class HeatmapFocalLoss(nn.Module):
    """`gaussian_focal_loss` on whole maps, for each of their peaks."""

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, heat: Tensor) -> Tensor:
        is_peak = heat == 1
        total = gaussian_focal_loss(logits, heat, is_peak).sum()
        return self.loss_weight * total / is_peak.count_nonzero().clamp(min=1)


def gaussian_focal_loss(logits: Tensor, heat: Tensor, is_peak: Tensor) -> Tensor:
    """CornerNet's loss for each cell: misses near a peak, where `heat` is high, cost less.

    The authors clamp the probabilities, which leaves a map that has sunk too far without a slope.
    """
    wrongness = torch.where(is_peak, -1.0, 1.0) * logits.float()
    weights = torch.where(is_peak, 1, (1 - heat).square())
    return F.softplus(wrongness) * (wrongness.sigmoid() * weights).square()
