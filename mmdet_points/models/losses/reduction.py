"""Losses on padded labels: computed for every slot, and then masked."""

import torch
from mmdet.models.losses import GIoULoss, IoULoss
from torch import Tensor, nn

from .iou import giou_errors, iou_errors


def unreduced(loss: nn.Module, predicted: Tensor, targets: Tensor) -> Tensor:
    """One of mmdet's losses, weighted. Its own masking would read values on the host."""
    if type(loss) is GIoULoss:  # a subclass may compute something else
        return giou_errors(loss, predicted, targets)
    if type(loss) is IoULoss:
        return iou_errors(loss, predicted, targets)
    return loss(predicted, targets, reduction_override="none")


def per_object(errors: Tensor, counted: Tensor, objects: Tensor | int | None = None) -> Tensor:
    """The sum of the counted slots' errors, over their number or that of `objects`.

    `errors` has the shape of `counted`, and perhaps one more axis.
    """
    by_slot = errors if errors.ndim == counted.ndim else errors.sum(-1)
    objects = counted.sum().clamp(min=1) if objects is None else objects
    return torch.where(counted, by_slot, 0).sum() / objects
