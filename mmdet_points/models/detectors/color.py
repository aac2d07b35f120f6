"""The colour augmentation of CornerNet and its heirs, for a whole batch on the device."""

import torch
from torch import Tensor

from ...stack.torch_features import send

# By blue, green and red. The principal components of ImageNet's colours are the columns.
_GREY = (0.114, 0.587, 0.299)
_EIGENVALUES = (0.2141788, 0.01817699, 0.00341571)
_EIGENVECTORS = (
    (-0.58752847, -0.69563484, 0.41340352),
    (-0.5832747, 0.00994535, -0.81221408),
    (-0.56089297, 0.71832671, 0.41158938),
)


class ColorJitter:
    """Brightness, contrast and saturation in a random order, then a random light. No clipping.

    The three blend an image with black, its mean grey and its grey version, all taken from the
    image as it came. So any order of them is one sum of those four, and takes one pass.
    """

    def __init__(self, is_rgb: bool, strength: float = 0.4, lighting: float = 0.1) -> None:
        self.strength, order = strength, [2, 1, 0] if is_rgb else [0, 1, 2]
        self.grey = [_GREY[channel] for channel in order]
        axes = torch.tensor(_EIGENVECTORS)[order] * torch.tensor(_EIGENVALUES)
        self.light_axes = 255 * lighting * axes

    def __call__(self, images: Tensor) -> Tensor:
        count = len(images)
        factors = 1 + self.strength * (2 * torch.rand(count, 3) - 1)
        return self.apply(images, factors, torch.rand(count, 3), torch.randn(count, 3))

    def apply(self, images: Tensor, factors: Tensor, turns: Tensor, light: Tensor) -> Tensor:
        """Each is (B, 3). The three blends come in the rising order of their `turns`."""
        later = torch.where(turns[:, None] > turns[:, :, None], factors[:, None], 1).prod(2)
        shares = ((1 - factors) * later)[:, 1:]
        terms = torch.column_stack([factors.prod(1), shares, light @ self.light_axes.T])
        own, of_mean, of_grey, light = send(terms, images.device)[..., None, None].split(
            [1, 1, 1, 3], 1
        )
        grey = images[:, :1] * self.grey[0]
        for channel in (1, 2):
            grey.add_(images[:, channel, None], alpha=self.grey[channel])
        light = light + of_mean * grey.mean((2, 3), keepdim=True)
        return images.mul_(own).addcmul_(grey, of_grey).add_(light)
