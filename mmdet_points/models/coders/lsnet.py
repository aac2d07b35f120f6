"""LSNet: landmarks as vectors from a location, each in four non-negative components."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UserError
from ...geometry.boxes import bounds
from ...geometry.landmarks import box_of_extremes

MIN_CONTOUR_POINTS = 9  # one for each group of the loss


class LSNetCoder:
    """`decode(encode(offsets))` gives the (..., V, 2) offsets back, as (dx, dy) in strides.

    Encoded vectors are (..., V, 4), as (up, down, left, right). An axis has its length on its own
    side and `alpha` of it on the other, so that both components get a gradient. The V vectors are
    the task's landmarks and then the centre of the box.
    """

    def __init__(self, task: str, landmarks: int, alpha: float = 0.2) -> None:
        if task == "segm" and landmarks < MIN_CONTOUR_POINTS:
            raise UserError(
                f"A contour needs at least {MIN_CONTOUR_POINTS} points, not {landmarks}."
            )
        self.task, self.landmarks, self.alpha = task, landmarks, alpha
        self.channels = 4 * (landmarks + 1)
        # Five vectors do not fill a 3x3 kernel, so the first stage adds four free (dy, dx) pairs.
        self.free_channels = 8 if task == "bbox" else 0
        step = math.ceil(landmarks / 8)
        if task == "bbox":
            sampled = list(range(4))
        elif task == "keypoints":  # for COCO 1, 3, ..., 15, as in the original
            sampled = [(2 * tap + 1) * landmarks // 16 for tap in range(8)]
        else:
            sampled = [
                tap * step if 7 * step < landmarks else tap * landmarks // 8 for tap in range(8)
            ]
        self.sampled = [*sampled, landmarks]

    def encode(self, offsets: Tensor) -> Tensor:
        offsets = offsets.flip(-1)
        ahead, behind = offsets.clamp(min=0), (-offsets).clamp(min=0)
        pairs = torch.stack([behind + self.alpha * ahead, ahead + self.alpha * behind], -1)
        return pairs.flatten(-2)

    @staticmethod
    def decode(vectors: Tensor) -> Tensor:
        """The larger component of each axis wins; a tie goes to the negative side."""
        up, down, left, right = vectors.unbind(-1)
        dx, dy = torch.where(right > left, right, -left), torch.where(down > up, down, -up)
        return torch.stack([dx, dy], -1)

    def first_vectors(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """From the first stage's output: its vectors, and the (N, 9, 2) points to sample at."""
        raw, free = raw.float().split([self.channels, self.free_channels], 1)
        vectors = F.softplus(raw).unflatten(1, (-1, 4))
        points = self.decode(torch.stack([vectors[:, index] for index in self.sampled], 1))
        return vectors, torch.cat(
            [points, free.unflatten(1, (self.free_channels // 2, 2)).flip(-1)], 1
        )

    @staticmethod
    def refined_vectors(first: Tensor, raw: Tensor) -> Tensor:
        """The first vectors pass a second softplus, so a residual of zero does not keep them."""
        return F.softplus(raw.float().view_as(first) + first.detach())

    def boxes(self, vectors: Tensor) -> Tensor:
        landmarks = self.decode(vectors[..., :-1, :])
        return box_of_extremes(landmarks) if self.task == "bbox" else bounds(landmarks)
