"""The running maximum along one axis, in plain PyTorch.

On a CPU, walking the axis a whole line at a time keeps the vector units busy, where `cummax` takes
one element at a time. On a GPU or in a graph, each line would be another kernel.
"""

from itertools import pairwise

import torch
from torch import Tensor

from . import backend


def running_max(input: Tensor, axis: int, reverse: bool) -> tuple[Tensor, Tensor]:
    """The maxima, and the records: int8 marks on the cells that set or equal the maximum so far."""
    if backend.may_read(input):
        result = input.clone(memory_format=torch.contiguous_format)
        for before, line in pairwise(result.unbind(axis)[:: -1 if reverse else 1]):
            torch.maximum(before, line, out=line)
        records = torch.eq(input, result, out=torch.empty_like(result))  # Booleans are slower.
    else:
        result = _turned(_turned(input, axis, reverse).cummax(axis).values, axis, reverse)
        records = input == result
    return result.contiguous(), records.to(torch.int8).contiguous()


def running_max_backward(grad: Tensor, records: Tensor, axis: int, reverse: bool) -> Tensor:
    """Each record collects the gradients of the cells that repeat it, in float32 at least."""
    exact = torch.promote_types(grad.dtype, torch.float32)
    owed = grad.to(exact, copy=True, memory_format=torch.contiguous_format)
    if backend.may_read(grad):
        repeats = (1 - records).to(exact)
        lines = list(zip(owed.unbind(axis), repeats.unbind(axis), strict=True))
        for (before, passes_on), (line, _) in pairwise(lines[:: 1 if reverse else -1]):
            line.addcmul_(before, passes_on)
        return owed.addcmul_(owed, repeats, value=-1).to(grad.dtype)
    owners = _turned(records, axis, reverse).cummax(axis).indices  # the latest of equal maxima
    collected = torch.zeros_like(owed).scatter_add_(axis, owners, _turned(owed, axis, reverse))
    return _turned(collected.to(grad.dtype), axis, reverse)


def _turned(values: Tensor, axis: int, reverse: bool) -> Tensor:
    return values.flip(axis) if reverse else values
