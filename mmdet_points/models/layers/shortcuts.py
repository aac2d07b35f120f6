"""PyTorch's own layers, with a faster way for some inputs. Weights and results stay the same."""

import torch
from torch import Tensor, nn

from ...ops import backend
from ...ops.winograd import winograd_conv2d

_MIN_CHANNELS, _MIN_CELLS = 128, 1024  # below these, Winograd's transforms cost what they save


class WinogradConv2d(nn.Conv2d):
    """Halves a CPU's time on large maps."""

    def forward(self, input: Tensor) -> Tensor:
        if (
            _is_eager(input)
            and backend.may_read(input)
            and input.shape[2] * input.shape[3] >= _MIN_CELLS
            and backend.product_dtype(input) == torch.float32
        ):
            return winograd_conv2d(input, self.weight, self.bias)
        return super().forward(input)


class ChannelsLastGroupNorm(nn.GroupNorm):
    """For prediction in half precision. On a GPU, PyTorch's own first copies the map to float32
    and to another layout, and the next convolution copies it back."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not _is_eager(input) or input.element_size() != 2:
            return super().forward(input)
        cells = input.permute(0, 2, 3, 1).flatten(1, 2)
        sums = cells.sum(1, dtype=torch.float32)
        squares = torch.linalg.vector_norm(cells, dim=1, dtype=torch.float32).square()
        moments = torch.stack([sums, squares]).unflatten(2, (self.num_groups, -1))
        mean, mean_square = moments.mean(3, keepdim=True) / cells.shape[1]
        variance = mean_square.addcmul(mean, mean, value=-1).clamp(min=0)
        scale = self.weight.view(self.num_groups, -1) * (variance + self.eps).rsqrt()
        shift = self.bias.view(self.num_groups, -1).addcmul(mean, scale, value=-1)
        shift, scale = (values.view(len(input), -1, 1, 1) for values in (shift, scale))
        return torch.addcmul(shift, input, scale).to(input.dtype)


def _is_eager(input: object) -> bool:
    """A tracer, such as a counter of FLOPs, is to see the plain layer."""
    return isinstance(input, Tensor) and not torch.jit.is_tracing()


def add_shortcuts(model: nn.Module) -> None:
    """In place, so that it reaches into stock backbones and necks."""
    for layer in model.modules():
        if type(layer) is nn.GroupNorm and layer.affine:
            layer.__class__ = ChannelsLastGroupNorm
        elif type(layer) is nn.Conv2d and _suits_winograd(layer):
            layer.__class__ = WinogradConv2d


def _suits_winograd(conv: nn.Conv2d) -> bool:
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
    return (
        geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        and conv.padding_mode == "zeros"
        and min(conv.in_channels, conv.out_channels) >= _MIN_CHANNELS
    )
