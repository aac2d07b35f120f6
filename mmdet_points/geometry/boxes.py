"""Boxes: (..., 4), as (x1, y1, x2, y2)."""

import torch
from torch import Tensor


def box_centers(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def has_area(boxes: Tensor) -> Tensor:
    return (box_sizes(boxes) > 0).all(-1)


def boxes_around(centers: Tensor, half_sizes: Tensor) -> Tensor:
    return torch.cat([centers - half_sizes, centers + half_sizes], -1)


def box_corners(boxes: Tensor) -> Tensor:
    """A view of boxes as two points each, so that what moves points moves boxes too."""
    return boxes.unflatten(-1, (2, 2))


def box_ring(boxes: Tensor) -> Tensor:
    """(..., 4, 2): all four corners, clockwise on the screen from the top left."""
    x1, y1, x2, y2 = boxes.unbind(-1)
    return torch.stack([x1, y1, x2, y1, x2, y2, x1, y2], -1).unflatten(-1, (4, 2))


def clamp_within(points: Tensor, boxes: Tensor) -> Tensor:
    """(..., K, 2) points, each set within its own box."""
    return points.clamp(boxes[..., None, :2], boxes[..., None, 2:])


def clamp_to(points: Tensor, width: float, height: float) -> Tensor:
    """Points or boxes, from zero to these limits."""
    x, y = points.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([x.clamp(0, width), y.clamp(0, height)], -1).flatten(-2)


def bounds(points: Tensor) -> Tensor:
    """The smallest boxes that hold (..., K, 2) points."""
    return torch.cat([points.min(-2).values, points.max(-2).values], -1)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """(..., N, 4) and (..., M, 4) give (..., N, M). Boxes without area overlap nothing."""
    ax1, ay1, ax2, ay2 = first[..., :, None, :].unbind(-1)
    bx1, by1, bx2, by2 = second[..., None, :, :].movedim(-1, 0).contiguous()
    width = (ax2.minimum(bx2) - ax1.maximum(bx1)).clamp_(min=0)
    height = (ay2.minimum(by2) - ay1.maximum(by1)).clamp_(min=0)
    overlap = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - overlap
    return overlap / union.clamp_(min=1e-6)
