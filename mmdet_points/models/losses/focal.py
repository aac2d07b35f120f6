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


def gaussian_focal_loss(logits: Tensor, heat: Tensor, is_peak: Tensor) -> Tensor:
    """CornerNet's loss for each cell: misses near a peak, where `heat` is high, cost less."""
    logits = logits.float()
    hit = -F.logsigmoid(logits) * torch.sigmoid(-logits).square()
    miss = -F.logsigmoid(-logits) * torch.sigmoid(logits).square() * (1 - heat) ** 4
    return torch.where(is_peak, hit, miss)
