"""The running maximum on a CPU. Walking the axis a whole line at a time keeps the vector units
busy, where `cummax` takes one element at a time."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor


class RunningMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, axis: int, reverse: bool) -> Tensor:
        result = input.clone(memory_format=torch.contiguous_format)
        for before, line in pairwise(result.unbind(axis)[:: -1 if reverse else 1]):
            torch.maximum(before, line, out=line)
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(torch.ne(input, result, out=torch.empty_like(result)))
        ctx.direction = axis, reverse
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        """Walks the other way. A cell that only repeats the maximum passes its gradient on."""
        (repeats,), (axis, reverse) = ctx.saved_tensors, ctx.direction
        owed = grad.clone(memory_format=torch.contiguous_format)
        lines = list(zip(owed.unbind(axis), repeats.unbind(axis), strict=True))
        for (before, passes_on), (line, _) in pairwise(lines[:: 1 if reverse else -1]):
            line.addcmul_(before, passes_on)
        return owed.addcmul_(owed, repeats, value=-1), None, None
