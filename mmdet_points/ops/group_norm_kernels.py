"""Triton kernels of group normalization, on contiguous (B, P, C) cells.

An image is too much for one program. So programs sum slices of its cells, others turn the sums
into a scale and a shift for each channel, and a third kind applies those.
"""

import triton
import triton.language as tl


@triton.jit
def _tile(start, count, channel, CHANNELS: tl.constexpr, BLOCK_P: tl.constexpr):
    """Offsets of BLOCK_P cells of this program's image, and which of them exist."""
    cell = (start + tl.arange(0, BLOCK_P))[:, None]
    offsets = (tl.program_id(2).to(tl.int64) * count + cell) * CHANNELS + channel[None, :]
    return offsets, (cell < count) & (channel < CHANNELS)[None, :]


@triton.jit(do_not_specialize=["count"])  # each level of a pyramid has its own
def sum_slices(
    cells,
    moments,
    count,
    CHANNELS: tl.constexpr,
    SLICES: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
):
    """Fills (B, SLICES, 2, C) `moments` with the sums of the values and of their squares."""
    channel = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    sums = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    squares = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    for start in range(tl.program_id(0) * BLOCK_P, count, SLICES * BLOCK_P):
        offsets, live = _tile(start, count, channel, CHANNELS, BLOCK_P)
        values = tl.load(cells + offsets, mask=live, other=0.0).to(tl.float32)
        sums += values
        squares += values * values
    moments += (tl.program_id(2) * SLICES + tl.program_id(0)) * 2 * CHANNELS
    tl.store(moments + channel, tl.sum(sums, 0), mask=channel < CHANNELS)
    tl.store(moments + CHANNELS + channel, tl.sum(squares, 0), mask=channel < CHANNELS)


@triton.jit(do_not_specialize=["count"])
def fold_statistics(
    moments,
    weight,
    bias,
    affine,
    count,
    eps,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,  # of a group
    SLICES: tl.constexpr,
    BLOCK_C: tl.constexpr,
):
    """One program: one group of one image. Fills (B, 2, C) `affine` with scales and shifts."""
    image, first = tl.program_id(1), tl.program_id(0) * WIDTH
    moments += (image * SLICES + tl.arange(0, SLICES))[:, None] * 2 * CHANNELS + first
    sums = tl.zeros((SLICES, BLOCK_C), tl.float32)
    squares = tl.zeros((SLICES, BLOCK_C), tl.float32)
    for start in range(0, WIDTH, BLOCK_C):
        within = (start + tl.arange(0, BLOCK_C))[None, :]
        sums += tl.load(moments + within, mask=within < WIDTH, other=0.0)
        squares += tl.load(moments + CHANNELS + within, mask=within < WIDTH, other=0.0)
    mean = tl.sum(sums) / WIDTH / count
    variance = tl.maximum(tl.sum(squares) / WIDTH / count - mean * mean, 0.0)

    affine += image * 2 * CHANNELS
    for start in range(0, WIDTH, BLOCK_C):
        channel = first + start + tl.arange(0, BLOCK_C)
        live = channel < first + WIDTH
        scale = tl.load(weight + channel, mask=live).to(tl.float32) / tl.sqrt(variance + eps)
        shift = tl.load(bias + channel, mask=live).to(tl.float32) - mean * scale
        tl.store(affine + channel, scale, mask=live)
        tl.store(affine + CHANNELS + channel, shift, mask=live)


@triton.jit(do_not_specialize=["count"])
def scale_and_shift(
    cells,
    affine,
    result,
    count,
    CHANNELS: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
):
    channel = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    affine += tl.program_id(2) * 2 * CHANNELS
    scale = tl.load(affine + channel[None, :], mask=channel[None, :] < CHANNELS)
    shift = tl.load(affine + CHANNELS + channel[None, :], mask=channel[None, :] < CHANNELS)
    offsets, live = _tile(tl.program_id(0) * BLOCK_P, count, channel, CHANNELS, BLOCK_P)
    values = tl.load(cells + offsets, mask=live).to(tl.float32)
    tl.store(result + offsets, (values * scale + shift).to(result.dtype.element_ty), mask=live)
