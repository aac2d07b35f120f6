from torch import Tensor, nn


def unreduced(loss: nn.Module, predicted: Tensor, targets: Tensor) -> Tensor:
    """One of mmdet's losses, weighted. Its own masking would read values on the host."""
    return loss(predicted, targets, reduction_override="none")
