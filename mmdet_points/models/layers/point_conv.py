import torch
from torch import Tensor, nn

from ...ops import deform_linear


class PointConv(nn.Module):
    """A convolution without bias whose taps are given positions."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(out_channels, in_channels, kernel_size, kernel_size))

    def sample(self, table: Tensor, maps: Tensor, positions: Tensor) -> Tensor:
        """`deform_linear`, with (M, K, 2) positions."""
        weight = self.weight.flatten(2).transpose(1, 2)
        return deform_linear(table, maps, positions[:, :, None], weight)
