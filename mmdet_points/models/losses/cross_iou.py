"""LSNet's cross-IoU loss."""

import math

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...geometry.boxes import box_centers, box_sizes

_EPS = 1e-6
_CONTOUR_GROUPS = 9


@MODELS.register_module()
class CrossIoULoss(nn.Module):
    """One minus the ratio of sum(min(predicted, true)) to sum(max(predicted, true)).

    The released form sums over all vectors for boxes, over nine interleaved groups for contours,
    and over each axis of each vector for poses; boxes and contours add CIoU's two box terms.

    Args:
        plain: The paper's form instead: the mean ratio of the single vectors, with no box terms.
    """

    def __init__(self, plain: bool = False) -> None:
        super().__init__()
        self.plain = plain

    def forward(
        self,
        task: str,
        vectors: Tensor,
        targets: Tensor,
        known: Tensor,
        boxes: Tensor,
        true_boxes: Tensor,
    ) -> Tensor:
        """(N,) losses for (N, V, 4) encoded vectors, the centre's last, and their (N, 4) boxes.

        An unknown vector, by (N, V) `known`, adds nothing to a mean but counts in its divisor.
        """
        low, high = vectors.minimum(targets), vectors.maximum(targets).clamp(min=_EPS)
        if self.plain or task == "keypoints":
            low, high = (
                t.unflatten(2, (1, 4) if self.plain else (2, 2)).sum(3) for t in (low, high)
            )
            return 1 - (low / high * known[..., None]).mean((1, 2))
        pooled = _by_group if task == "segm" else _all_together
        similarity = (pooled(low.sum(2)) / pooled(high.sum(2))).mean(1)
        return 1 - similarity + _box_terms(boxes, true_boxes, similarity)


def _all_together(sums: Tensor) -> Tensor:
    return sums.sum(1, keepdim=True)


def _by_group(sums: Tensor) -> Tensor:
    """Contour point i is in group i mod 9, and the centre in group 0."""
    contour = F.pad(sums[:, :-1], (0, -(sums.shape[1] - 1) % _CONTOUR_GROUPS))
    center = F.pad(sums[:, -1:], (0, _CONTOUR_GROUPS - 1))
    return contour.unflatten(1, (-1, _CONTOUR_GROUPS)).sum(1) + center


def _box_terms(boxes: Tensor, true_boxes: Tensor, similarity: Tensor) -> Tensor:
    distance = (box_centers(boxes) - box_centers(true_boxes)).square().sum(1)
    enclosing = boxes[:, 2:].maximum(true_boxes[:, 2:]) - boxes[:, :2].minimum(true_boxes[:, :2])
    diagonal = enclosing.clamp(min=0).square().sum(1) + _EPS
    shape = 4 / math.pi**2 * (_slant(true_boxes) - _slant(boxes)).square()
    return distance / diagonal + shape.square() / (1 - similarity + shape + _EPS)


def _slant(boxes: Tensor) -> Tensor:
    width, height = box_sizes(boxes).unbind(1)
    return torch.atan(width / (height + _EPS))
