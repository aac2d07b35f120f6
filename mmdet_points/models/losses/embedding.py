import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class PullPushLoss(nn.Module):
    """CornerNet's grouping loss. Like the authors', it is summed over the images, not averaged."""

    def __init__(self, pull_weight: float = 0.1, push_weight: float = 0.1) -> None:
        super().__init__()
        self.pull_weight, self.push_weight = pull_weight, push_weight

    def forward(self, first: Tensor, second: Tensor, is_object: Tensor) -> dict[str, Tensor]:
        """Takes the embeddings of both corners of each object, and a mask; each is (B, G)."""
        counts, means = is_object.sum(1), (first + second) / 2
        pull = ((first - second).square() / 2 * is_object).sum(1) / counts.clamp(min=1)
        is_pair = (is_object[:, :, None] & is_object[:, None]).triu(1)
        closeness = F.relu(1 - (means[:, :, None] - means[:, None]).abs())
        push = torch.where(is_pair, closeness, 0).sum((1, 2)) / is_pair.sum((1, 2)).clamp(min=1)
        return dict(
            loss_pull=self.pull_weight * pull.sum(), loss_push=self.push_weight * push.sum()
        )
