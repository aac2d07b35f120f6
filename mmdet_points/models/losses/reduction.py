"""Losses on padded labels: computed for every slot, and then masked."""

import torch
from torch import Tensor, nn


def unreduced(loss: nn.Module, predicted: Tensor, targets: Tensor) -> Tensor:
    """One of mmdet's losses, weighted. Its own masking would read values on the host."""
    return loss(predicted, targets, reduction_override="none")


def per_object(errors: Tensor, counted: Tensor, objects: Tensor | int | None = None) -> Tensor:
    """The sum of the counted slots' errors, over their number or that of `objects`.

    `errors` has the shape of `counted`, and perhaps one more axis.
    """
    by_slot = errors if errors.ndim == counted.ndim else errors.sum(-1)
    objects = counted.sum().clamp(min=1) if objects is None else objects
    return torch.where(counted, by_slot, 0).sum() / objects
