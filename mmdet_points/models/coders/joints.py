"""Snaps regressed joints to the peaks of their heatmaps."""

import torch
from torch import Tensor

from ...geometry.boxes import box_sizes


def snapped_joints(
    joints: Tensor, boxes: Tensor, candidates: Tensor, is_candidate: Tensor, reach: float
) -> Tensor:
    """A joint becomes the nearest candidate of its kind, if that lies in the object's box and
    within `reach` times the box's longer side. The second nearest gets no turn.

    Takes joints (B, N, K, 2), boxes (B, N, 4), candidates (B, K, M, 2) and their mask (B, K, M).
    """
    dx, dy = (candidates[:, None, ..., axis] - joints[..., axis, None] for axis in (0, 1))
    squared, choice = torch.where(is_candidate[:, None], dx * dx + dy * dy, torch.inf).min(3)
    nearest = candidates.gather(2, choice.mT[..., None].expand(-1, -1, -1, 2)).transpose(1, 2)
    is_inside = ((nearest >= boxes[:, :, None, :2]) & (nearest <= boxes[:, :, None, 2:])).all(-1)
    is_near = squared.sqrt() <= reach * box_sizes(boxes).amax(-1, keepdim=True)
    return torch.where((is_inside & is_near)[..., None], nearest, joints)
