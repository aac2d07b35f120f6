"""Triton kernels of the running maximum, along the middle axis of (outer, length, inner) tensors.

A lane is one (outer, inner) pair. Each program walks the axis with BLOCK neighbouring lanes.
"""

import triton
import triton.language as tl


@triton.jit
def _lanes(lanes, length, inner, BLOCK: tl.constexpr):
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return lane // inner * length * inner + lane % inner, lane < lanes


@triton.jit
def forward(
    input, result, records, lanes, length, inner, REVERSE: tl.constexpr, BLOCK: tl.constexpr
):
    """`records` marks the cells that set the maximum, which is all that `backward` needs."""
    start, live = _lanes(lanes, length, inner, BLOCK)
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    for step in tl.range(length, num_stages=8):  # loads run ahead of the chain of maxima
        cell = start + (length - 1 - step if REVERSE else step) * inner
        value = tl.load(input + cell, mask=live).to(tl.float32)
        is_record = (value >= best) | (value != value)
        best = tl.where(is_record, value, best)
        tl.store(result + cell, best.to(result.dtype.element_ty), mask=live)
        tl.store(records + cell, is_record.to(tl.int8), mask=live)


@triton.jit
def backward(
    grad, result, records, lanes, length, inner, REVERSE: tl.constexpr, BLOCK: tl.constexpr
):
    """Walks the other way, summing gradients until it meets the record that they belong to."""
    start, live = _lanes(lanes, length, inner, BLOCK)
    owed = tl.zeros((BLOCK,), tl.float32)
    for step in tl.range(length, num_stages=8):
        cell = start + (step if REVERSE else length - 1 - step) * inner
        owed += tl.load(grad + cell, mask=live).to(tl.float32)
        is_record = tl.load(records + cell, mask=live) != 0
        tl.store(
            result + cell, tl.where(is_record, owed, 0.0).to(result.dtype.element_ty), mask=live
        )
        owed = tl.where(is_record, 0.0, owed)
