"""Sends a CPU's wide 3x3 convolutions to Winograd's algorithm, whichever layer makes them."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from ...ops.winograd import winograd_conv2d

_MIN_CHANNELS, _MIN_CELLS = 128, 1024  # below these, the transforms cost what they save


def with_winograd(model: nn.Module) -> AbstractContextManager[Any]:
    """For float32. The layers stay as they are, so that tools which know them still do."""
    has_use = any(isinstance(m, nn.Conv2d) and _is_wide_3x3(m.weight) for m in model.modules())
    return _Winograd() if has_use else nullcontext()  # a mode costs every operator a Python call


class _Winograd(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_conv2d if function is torch.conv2d else function)(*args, **kwargs or {})


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    is_plain = groups == 1 and _pair(stride) == _pair(padding) == _pair(dilation) == (1, 1)
    if is_plain and _is_wide_3x3(weight) and input.shape[2:].numel() >= _MIN_CELLS:
        return winograd_conv2d(input, weight, bias)
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


def _is_wide_3x3(weight: Tensor) -> bool:
    return weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= _MIN_CHANNELS
