"""Pinhole cameras and 3D boxes, in KITTI's conventions.

A camera is a (3, 4) projection. Its axes point right, down and forward, in metres. A cuboid is
(..., 7): height, width, length, the x, y and z of the middle of its bottom face, and its heading
about the y axis. Alpha is that heading as seen along the ray to the object.
"""

import math

import torch
from torch import Tensor

EDGES = (
    *((corner, (corner + 1) % 4) for corner in range(4)),
    *((corner + 4, (corner + 1) % 4 + 4) for corner in range(4)),
    *((corner, corner + 4) for corner in range(4)),
)
FRONT = (0, 1, 5, 4)
"""Indices into `cuboid_corners`."""


def wrapped(angles: Tensor) -> Tensor:
    """Into [-pi, pi)."""
    return (angles + math.pi) % (2 * math.pi) - math.pi


def cuboid_corners(cuboids: Tensor) -> Tensor:
    """(..., 8, 3): round the bottom face, starting with its front edge, and then round the top."""
    height, width, length, *_, heading = cuboids[..., None].unbind(-2)
    along = length * cuboids.new_tensor([0.5, 0.5, -0.5, -0.5] * 2)
    across = width * cuboids.new_tensor([0.5, -0.5, -0.5, 0.5] * 2)
    down = height * cuboids.new_tensor([0] * 4 + [-1] * 4)
    cos, sin = heading.cos(), heading.sin()
    turned = torch.stack([along * cos + across * sin, down, across * cos - along * sin], -1)
    return turned + cuboids[..., None, 3:6]


def cuboid_centers(cuboids: Tensor) -> Tensor:
    height, _, _, x, y, z, _ = cuboids.unbind(-1)
    return torch.stack([x, y - height / 2, z], -1)


def project(points: Tensor, camera: Tensor) -> Tensor:
    """(..., 3) points in front of the camera give (..., 2) pixels."""
    # Not a matrix product, which autocast would round.
    projected = (camera[..., :3] * points[..., None, :]).sum(-1) + camera[..., 3]
    return projected[..., :2] / projected[..., 2:].clamp(min=1e-3)


def lift(
    centers: Tensor, depths: Tensor, dimensions: Tensor, alphas: Tensor, camera: Tensor
) -> Tensor:
    """The cuboids whose middles project to (..., 2) `centers`, for rectified cameras."""
    focal = torch.stack([camera[..., 0, 0], camera[..., 1, 1]], -1)
    principal, z = camera[..., :2, 2], depths - camera[..., 2, 3]
    scaled = centers * depths[..., None] - camera[..., :2, 3] - principal * z[..., None]
    x, y = (scaled / focal).unbind(-1)
    heading = wrapped(alphas + torch.atan((centers - principal)[..., 0] / focal[..., 0]))
    return torch.cat([dimensions, torch.stack([x, y + dimensions[..., 0] / 2, z, heading], -1)], -1)
