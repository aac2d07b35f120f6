"""Small pieces that the networks on a feature pyramid share."""

from typing import Any

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn

PRIOR_LOGIT = bias_init_with_prob(0.01)  # so that the background does not swamp the first steps


def tower(in_channels: int, channels: int, depth: int, **conv_module: Any) -> nn.Sequential:
    inputs = [in_channels] + [channels] * (depth - 1)
    return nn.Sequential(*(ConvModule(c, channels, 3, padding=1, **conv_module) for c in inputs))


def on_rows(conv: nn.Conv2d, rows: Tensor) -> Tensor:
    """A 1x1 convolution, on a flattened pyramid."""
    return F.linear(rows, conv.weight.flatten(1), conv.bias)


def start_small(*layers: Any, bias: float = 0.0) -> None:
    for layer in layers:
        nn.init.normal_(layer.weight, std=0.01)
        if getattr(layer, "bias", None) is not None:
            nn.init.constant_(layer.bias, bias)


def start_normal(conv: Any, std: float | None) -> None:
    """None keeps the signal's variance, which a narrow network without norms would lose at 0.01."""
    nn.init.normal_(conv.weight, std=std or conv.weight[0].numel() ** -0.5)
    nn.init.zeros_(conv.bias)
