"""Group normalization of channels-last cells in plain PyTorch."""

import torch
from torch import Tensor


def normalize_groups(
    cells: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """(B, P, C) cells in, the same out. Statistics and arithmetic are float32 at least."""
    exact = torch.promote_types(cells.dtype, torch.float32)
    sums = cells.sum(1, dtype=exact)
    squares = torch.linalg.vector_norm(cells, dim=1, dtype=exact).square()
    moments = torch.stack([sums, squares]).unflatten(2, (groups, -1))
    mean, mean_square = moments.mean(3, keepdim=True) / cells.shape[1]
    variance = mean_square.addcmul(mean, mean, value=-1).clamp(min=0)
    scale = weight.view(groups, -1) * (variance + eps).rsqrt()
    shift = bias.view(groups, -1).addcmul(mean, scale, value=-1)
    shift, scale = (values.flatten(1)[:, None] for values in (shift, scale))
    # Given `out`, autocast leaves the call alone and CUDA converts each value in a register. A CPU
    # makes a float32 copy either way, and PyTorch 2.1's refuses an `out` of another dtype.
    out = cells.new_empty(cells.shape) if cells.is_cuda else None
    return torch.addcmul(shift, cells, scale, out=out).to(cells.dtype).contiguous()
