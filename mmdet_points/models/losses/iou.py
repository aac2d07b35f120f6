"""The values of mmdet's `IoULoss` and `GIoULoss`, for (..., 4) pairs of boxes.

Its own come from `bbox_overlaps`, which copies a constant to the device in every call. That makes
the host wait, and cannot be captured in a CUDA graph.
"""

from mmdet.models.losses import GIoULoss, IoULoss
from torch import Tensor

from ...geometry.boxes import box_sizes

_MIN_UNION = 1e-6  # `IoULoss` leaves this at the default of `bbox_overlaps`, whatever its `eps`


def iou_errors(loss: IoULoss, predicted: Tensor, targets: Tensor) -> Tensor:
    iou = _iou_and_union(predicted, targets, _MIN_UNION)[0].clamp(min=loss.eps)
    if loss.mode == "log":
        return loss.loss_weight * -iou.log()
    return loss.loss_weight * (1 - (iou.square() if loss.mode == "square" else iou))


def giou_errors(loss: GIoULoss, predicted: Tensor, targets: Tensor) -> Tensor:
    iou, union = _iou_and_union(predicted, targets, loss.eps)
    hull = _area_between(predicted.minimum(targets), predicted.maximum(targets)).clamp(min=loss.eps)
    return loss.loss_weight * (1 - (iou - (hull - union) / hull))


def _iou_and_union(first: Tensor, second: Tensor, min_union: float) -> tuple[Tensor, Tensor]:
    overlap = _area_between(first.maximum(second), first.minimum(second))
    union = (_area(box_sizes(first)) + _area(box_sizes(second)) - overlap).clamp(min=min_union)
    return overlap / union, union


def _area_between(starts: Tensor, ends: Tensor) -> Tensor:
    """From the top-left corners of some boxes to the bottom-right corners of others."""
    return _area((ends[..., 2:] - starts[..., :2]).clamp(min=0))


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]  # the gradient of `prod` looks for zeros on the host
