"""Deformable convolution, v1 and v2, as a caller of `deform_linear`."""

import torch
from torch import Tensor
from torch.nn.modules.utils import _pair

from .deform import deform_linear

IntOrPair = int | tuple[int, int]


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = (1, 1),
    padding: IntOrPair = (0, 0),
    dilation: IntOrPair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A drop-in for `torchvision.ops.deform_conv2d`. The result is channels-last in memory.

    Args:
        input: (B, C, H, W).
        offset: (B, G * K * 2, H', W'): (dy, dx) for each offset group and tap.
        weight: (O, C / groups, kernel height, kernel width).
        mask: (B, G * K, H', W'); giving it makes this v2.
    """
    batch, channels, height, width = input.shape
    geometry = zip(weight.shape[2:], *map(_pair, (stride, padding, dilation)), strict=True)
    along_y, along_x = geometry
    tap_y, tap_x = _tap_cells(input, height, *along_y), _tap_cells(input, width, *along_x)
    out_height, out_width = len(tap_y), len(tap_x)
    taps = weight.shape[2] * weight.shape[3]
    offset_groups = max(offset.shape[1] // (2 * taps), 1)
    for name, tensor, values in (("offset", offset, 2), ("mask", mask, 1)):
        expected = (batch, offset_groups * taps * values, out_height, out_width)
        if tensor is not None and tensor.shape != expected:
            raise ValueError(f"expected {name} of shape {expected}, got {tuple(tensor.shape)}")

    # Both become (B, H', W', K, G), in float32 at least: bf16 cannot count past 256.
    dy, dx = offset.unflatten(1, (offset_groups, taps, 2)).permute(3, 0, 4, 5, 2, 1)
    y, x = torch.broadcast_tensors(tap_y[:, None, :, None], tap_x[None, :, None, :])
    positions = torch.stack([x.flatten(2)[..., None] + dx, y.flatten(2)[..., None] + dy], -1)
    if mask is not None:
        mask = mask.unflatten(1, (offset_groups, taps)).permute(0, 3, 4, 2, 1).flatten(0, 2)

    first_row = torch.arange(batch, dtype=torch.int32, device=input.device) * (height * width)
    sizes = [torch.full_like(first_row, size) for size in (width, height)]
    maps = torch.stack([first_row, *sizes], 1)[:, None].expand(-1, out_height * out_width, -1)

    result = deform_linear(
        input.permute(0, 2, 3, 1).reshape(-1, channels),
        maps.flatten(0, 1),
        positions.flatten(0, 2),
        weight.flatten(2).transpose(1, 2),
        mask,
    )
    if bias is not None:
        result = result + bias.to(result.dtype)
    return result.unflatten(0, (batch, out_height, out_width)).permute(0, 3, 1, 2)


def _tap_cells(
    input: Tensor, size: int, kernel: int, stride: int, padding: int, dilation: int
) -> Tensor:
    """Where an ordinary convolution reads along one axis: (outputs, kernel)."""
    reach = dilation * (kernel - 1)
    if size + 2 * padding <= reach:
        raise ValueError(f"a kernel {reach + 1} wide does not fit {size} cells padded by {padding}")
    first = torch.arange(-padding, size + padding - reach, stride, device=input.device)
    return (first[:, None] + torch.arange(0, reach + 1, dilation, device=input.device)).float()
