from collections.abc import Sequence

import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..features import FeatureShape, Shapes, require_pyramid
from ..layers.dense import start_normal
from ..matrix import Layer, layer_strides, matrix_layers


@MODELS.register_module()
class MatrixNeck(nn.Module):
    """A pyramid from strides 8, 16 and 32, extended to layers for wide and for tall objects.

    It gives a map for each of `matrix_layers(size, band)`: 19 by default, or with no band, an FPN.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 256,
        size: int = 5,
        band: int = 2,
        init_std: float | None = 0.01,
    ) -> None:
        if len(in_channels) != 3 or size < 3:
            raise ValueError(f"expected 3 inputs and a size from 3, got {in_channels} and {size}")
        super().__init__()
        self.layers, self.out_channels = matrix_layers(size, band), out_channels

        def conv(inputs: int = out_channels, stride: int | tuple[int, int] = 1) -> nn.Conv2d:
            return nn.Conv2d(inputs, out_channels, 3, stride, padding=1)

        self.lateral = nn.ModuleList(nn.Conv2d(inputs, out_channels, 1) for inputs in in_channels)
        self.smooth = nn.ModuleList([conv(), conv()])
        self.coarser = nn.ModuleList(
            conv(out_channels if i else in_channels[2], 2) for i in range(size - 3)
        )
        if band:
            self.halve_width, self.halve_height = conv(stride=(1, 2)), conv(stride=(2, 1))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                start_normal(module, init_std)

    def output_shapes(self, inputs: Shapes) -> Shapes:
        strides = layer_strides(self.layers, require_pyramid(self, inputs))
        return [FeatureShape(self.out_channels, stride) for stride in strides]

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        diagonal = [self.lateral[2](inputs[2])]
        for level in (1, 0):
            above = F.interpolate(diagonal[0], inputs[level].shape[2:])
            diagonal.insert(0, self.smooth[level](self.lateral[level](inputs[level]) + above))
        for index, conv in enumerate(self.coarser):
            diagonal.append(conv(F.relu(diagonal[-1]) if index else inputs[2]))

        maps: dict[Layer, Tensor] = {(step, step): values for step, values in enumerate(diagonal)}
        for row, column in self.layers:  # the layer to the left, or above, has come before
            if column > row:
                maps[row, column] = self.halve_width(maps[row, column - 1])
            elif row > column:
                maps[row, column] = self.halve_height(maps[row - 1, column])
        return tuple(maps[layer] for layer in self.layers)
