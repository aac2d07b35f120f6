"""Launches the Triton kernels of the running maximum, as operators that torch.compile can trace."""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from . import pooling_kernels

SETTINGS = dict(BLOCK=256, num_warps=2)  # four lanes a thread, the least that loads asynchronously


def running_max(input: Tensor, axis: int, reverse: bool) -> Tensor:
    return _forward(input, axis, reverse)[0]


def _walk(kernel: Any, values: Tensor, records: Tensor, axis: int, reverse: bool) -> Tensor:
    result = values.new_empty(values.shape)
    inner = math.prod(values.shape[axis + 1 :])
    lanes = math.prod(values.shape[:axis]) * inner
    with torch.cuda.device_of(values):
        kernel[(triton.cdiv(lanes, SETTINGS["BLOCK"]),)](
            values.contiguous(),
            result,
            records,
            lanes,
            values.shape[axis],
            inner,
            reverse,
            **SETTINGS,
        )
    return result


@torch.library.custom_op("mmdet_points::running_max", mutates_args=())
def _forward(input: Tensor, axis: int, reverse: bool) -> tuple[Tensor, Tensor]:
    records = input.new_empty(input.shape, dtype=torch.int8)
    return _walk(pooling_kernels.forward, input, records, axis, reverse), records


@torch.library.custom_op("mmdet_points::running_max_backward", mutates_args=())
def _backward(grad: Tensor, records: Tensor, axis: int, reverse: bool) -> Tensor:
    return _walk(pooling_kernels.backward, grad, records, axis, reverse)


def _save_records(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1])
    ctx.set_materialize_grads(False)  # or the records would get a gradient of zeros
    ctx.direction = inputs[1:]


_forward.register_fake(lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.int8)))
_backward.register_fake(lambda grad, *_: grad.new_empty(grad.shape))
_forward.register_autograd(
    lambda ctx, grad, _: (_backward(grad, *ctx.saved_tensors, *ctx.direction), None, None),
    setup_context=_save_records,
)
