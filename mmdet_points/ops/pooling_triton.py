"""Launches the Triton kernels of the running maximum, as the twins of `pooling_portable`."""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from . import pooling_kernels

SETTINGS = dict(BLOCK=256, num_warps=2)  # four lanes a thread, the least that loads asynchronously


@torch.library.custom_op("mmdet_points::running_max", mutates_args=())
def running_max(input: Tensor, axis: int, reverse: bool) -> tuple[Tensor, Tensor]:
    records = input.new_empty(input.shape, dtype=torch.int8)
    return _walk(pooling_kernels.forward, input, records, axis, reverse), records


@torch.library.custom_op("mmdet_points::running_max_backward", mutates_args=())
def running_max_backward(grad: Tensor, records: Tensor, axis: int, reverse: bool) -> Tensor:
    return _walk(pooling_kernels.backward, grad, records.contiguous(), axis, reverse)


running_max.register_fake(
    lambda input, *_: (input.new_empty(input.shape), input.new_empty(input.shape, dtype=torch.int8))
)
running_max_backward.register_fake(lambda grad, *_: grad.new_empty(grad.shape))


def _walk(kernel: Any, values: Tensor, records: Tensor, axis: int, reverse: bool) -> Tensor:
    result = values.new_empty(values.shape)
    length, inner = values.shape[axis], math.prod(values.shape[axis + 1 :])
    lanes = math.prod(values.shape[:axis]) * inner
    with torch.cuda.device_of(values):
        kernel[(triton.cdiv(lanes, SETTINGS["BLOCK"]),)](
            values.contiguous(), result, records, lanes, length, inner, reverse, **SETTINGS
        )
    return result
