"""Triton kernels of `deform_linear`. Tensors are contiguous; `deform.py` gives their shapes."""

import triton
import triton.language as tl


@triton.jit
def _locate(maps, positions, output, sample, live, CHANNELS: tl.constexpr):
    """For a block of samples: the top-left corner's offset into the table, the offset from there
    to the corner below, the position within the cell, and which four corners are on the map."""
    first_row = tl.load(maps + 3 * output, mask=live, other=0)
    width = tl.load(maps + 3 * output + 1, mask=live, other=0)
    height = tl.load(maps + 3 * output + 2, mask=live, other=0)
    x = tl.load(positions + 2 * sample, mask=live, other=-1.0)
    y = tl.load(positions + 2 * sample + 1, mask=live, other=-1.0)
    near = (x > -1) & (x < width) & (y > -1) & (y < height)
    x = tl.where(near, x, 0.0)  # also keeps infinities out of the integer conversion
    y = tl.where(near, y, 0.0)
    left = tl.floor(x).to(tl.int32)
    top = tl.floor(y).to(tl.int32)
    has_left, has_right = near & (left >= 0), near & (left + 1 < width)
    has_top, has_bottom = top >= 0, top + 1 < height
    return (
        ((first_row + top * width + left).to(tl.int64) * CHANNELS)[:, None],
        (width * CHANNELS)[:, None],
        (x - left)[:, None],
        (y - top)[:, None],
        (has_top & has_left)[:, None],
        (has_top & has_right)[:, None],
        (has_bottom & has_left)[:, None],
        (has_bottom & has_right)[:, None],
    )


@triton.jit
def _load_corners(corner, below, has_nw, has_ne, has_sw, has_se, wanted, CHANNELS: tl.constexpr):
    return (
        tl.load(corner, mask=has_nw & wanted, other=0.0).to(tl.float32),
        tl.load(corner + CHANNELS, mask=has_ne & wanted, other=0.0).to(tl.float32),
        tl.load(corner + below, mask=has_sw & wanted, other=0.0).to(tl.float32),
        tl.load(corner + below + CHANNELS, mask=has_se & wanted, other=0.0).to(tl.float32),
    )


@triton.jit
def _mix(start, end, fraction):
    return start + (end - start) * fraction


@triton.jit(do_not_specialize=["outputs"])
def forward(
    table,
    maps,
    positions,
    mask,
    weight,
    result,
    outputs,
    CHANNELS: tl.constexpr,
    OUT_CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    GROUPS: tl.constexpr,
    OFFSET_GROUPS: tl.constexpr,
    RUN: tl.constexpr,  # this many channels in a row share both their group and their offset group
    BLOCK_M: tl.constexpr,
    BLOCK_O: tl.constexpr,
    BLOCK_C: tl.constexpr,
):
    """One program: BLOCK_M outputs by BLOCK_O channels of one group. No sample reaches memory."""
    GROUP_IN: tl.constexpr = CHANNELS // GROUPS
    GROUP_OUT: tl.constexpr = OUT_CHANNELS // GROUPS
    output = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    live = output < outputs
    group = tl.program_id(2)
    in_group = tl.program_id(1) * BLOCK_O + tl.arange(0, BLOCK_O)
    out_channel = (group * GROUP_OUT + in_group)[None, :]
    out_wanted = (in_group < GROUP_OUT)[None, :]

    total = tl.zeros((BLOCK_M, BLOCK_O), tl.float32)
    for tap in range(TAPS):
        for run in range(GROUP_IN // RUN):
            first_channel = group * GROUP_IN + run * RUN
            offset_group = first_channel // (CHANNELS // OFFSET_GROUPS)
            sample = (output * TAPS + tap) * OFFSET_GROUPS + offset_group
            corner, below, fx, fy, has_nw, has_ne, has_sw, has_se = _locate(
                maps, positions, output, sample, live, CHANNELS
            )
            if mask is not None:
                factor = tl.load(mask + sample, mask=live, other=0.0)[:, None]
            for start in range(0, RUN, BLOCK_C):
                channel = start + tl.arange(0, BLOCK_C)
                wanted = channel < RUN
                source = table + corner + (first_channel + channel)[None, :]
                nw, ne, sw, se = _load_corners(
                    source, below, has_nw, has_ne, has_sw, has_se, wanted[None, :], CHANNELS
                )
                value = _mix(_mix(nw, ne, fx), _mix(sw, se, fx), fy)
                if mask is not None:
                    value *= factor
                kernel = tl.load(
                    weight + (out_channel * TAPS + tap) * GROUP_IN + (run * RUN + channel)[:, None],
                    mask=wanted[:, None] & out_wanted,
                    other=0.0,
                )
                # Triton would move the blend into the dot's layout, where every warp repeats it.
                # It moves nothing across a reduction, even one that changes no value.
                value = tl.sum(value[:, :, None], 2)
                total = tl.dot(value.to(kernel.dtype), kernel, total)
    tl.store(
        result + output[:, None] * OUT_CHANNELS + out_channel,
        total.to(result.dtype.element_ty),
        mask=live[:, None] & out_wanted,
    )


@triton.jit
def _columns(sample, channel, outputs, CHANNELS, TAPS, GROUPS, OFFSET_GROUPS):
    """Where a block of samples lies in (groups, M, K * C / groups) columns."""
    GROUP_IN: tl.constexpr = CHANNELS // GROUPS
    tap = (sample // OFFSET_GROUPS)[:, None]  # counted over all outputs
    if GROUPS == 1:  # Without a division, the compiler sees that a row is contiguous.
        offsets = tap * CHANNELS + channel
    else:
        offsets = ((channel // GROUP_IN).to(tl.int64) * outputs * TAPS + tap) * GROUP_IN
        offsets += channel % GROUP_IN
    return offsets


@triton.jit(do_not_specialize=["outputs"])
def gather(
    table,
    maps,
    positions,
    mask,
    columns,
    outputs,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    GROUPS: tl.constexpr,
    OFFSET_GROUPS: tl.constexpr,
    BLOCK_S: tl.constexpr,
    BLOCK_C: tl.constexpr,
):
    """One program: BLOCK_S samples, with all their channels, written out for cuBLAS."""
    WIDTH: tl.constexpr = CHANNELS // OFFSET_GROUPS
    sample = tl.program_id(0).to(tl.int64) * BLOCK_S + tl.arange(0, BLOCK_S)
    output = sample // (TAPS * OFFSET_GROUPS)
    live = output < outputs
    corner, below, fx, fy, has_nw, has_ne, has_sw, has_se = _locate(
        maps, positions, output, sample, live, CHANNELS
    )
    first_channel = ((sample % OFFSET_GROUPS).to(tl.int32) * WIDTH)[:, None]
    factor = 1.0 if mask is None else tl.load(mask + sample, mask=live, other=0.0)[:, None]
    for start in range(0, WIDTH, BLOCK_C):
        within = (start + tl.arange(0, BLOCK_C))[None, :]
        channel, wanted = first_channel + within, live[:, None] & (within < WIDTH)
        nw, ne, sw, se = _load_corners(
            table + corner + channel, below, has_nw, has_ne, has_sw, has_se, wanted, CHANNELS
        )
        value = _mix(_mix(nw, ne, fx), _mix(sw, se, fx), fy) * factor
        column = columns + _columns(sample, channel, outputs, CHANNELS, TAPS, GROUPS, OFFSET_GROUPS)
        tl.store(column, value.to(columns.dtype.element_ty), mask=wanted)


@triton.jit(do_not_specialize=["outputs", "opaque_zero"])
def backward(
    table,
    maps,
    positions,
    mask,
    columns,
    table_grad,
    positions_grad,
    mask_grad,
    outputs,
    opaque_zero,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    GROUPS: tl.constexpr,
    OFFSET_GROUPS: tl.constexpr,
    BLOCK_S: tl.constexpr,
    BLOCK_C: tl.constexpr,
):
    """One program: BLOCK_S samples, with all their channels.

    `columns` comes in holding the samples' gradients and leaves holding the samples, which the
    weight's gradient needs: the largest buffer of the pass exists once.
    """
    WIDTH: tl.constexpr = CHANNELS // OFFSET_GROUPS
    sample = tl.program_id(0).to(tl.int64) * BLOCK_S + tl.arange(0, BLOCK_S)
    output = sample // (TAPS * OFFSET_GROUPS)
    live = output < outputs
    corner, below, fx, fy, has_nw, has_ne, has_sw, has_se = _locate(
        maps, positions, output, sample, live, CHANNELS
    )
    first_channel = ((sample % OFFSET_GROUPS).to(tl.int32) * WIDTH)[:, None]
    factor = 1.0 if mask is None else tl.load(mask + sample, mask=live, other=0.0)[:, None]

    if opaque_zero is not None:
        # Without vector atomics, four channels in a row for each thread would spread every
        # instruction over four times the sectors. At an unknown alignment, a thread gets one.
        table_grad += opaque_zero

    x_grad = tl.zeros((BLOCK_S,), tl.float32)
    y_grad = tl.zeros((BLOCK_S,), tl.float32)
    factor_grad = tl.zeros((BLOCK_S,), tl.float32)
    for start in range(0, WIDTH, BLOCK_C):
        within = (start + tl.arange(0, BLOCK_C))[None, :]
        channel, wanted = first_channel + within, live[:, None] & (within < WIDTH)
        nw, ne, sw, se = _load_corners(
            table + corner + channel, below, has_nw, has_ne, has_sw, has_se, wanted, CHANNELS
        )
        upper, lower = _mix(nw, ne, fx), _mix(sw, se, fx)
        value = _mix(upper, lower, fy)
        column = columns + _columns(sample, channel, outputs, CHANNELS, TAPS, GROUPS, OFFSET_GROUPS)
        grad = tl.load(column, mask=wanted, other=0.0).to(tl.float32)
        factor_grad += tl.sum(grad * value, 1)
        grad *= factor
        x_grad += tl.sum(grad * _mix(ne - nw, se - sw, fy), 1)
        y_grad += tl.sum(grad * (lower - upper), 1)

        target = table_grad + corner + channel
        upper, lower = grad * (1 - fy), grad * fy
        adds = wanted & (tl.sum(tl.abs(grad), 1) != 0)[:, None]  # a sparse loss leaves most at zero
        tl.atomic_add(target, upper * (1 - fx), has_nw & adds, sem="relaxed")
        tl.atomic_add(target + CHANNELS, upper * fx, has_ne & adds, sem="relaxed")
        tl.atomic_add(target + below, lower * (1 - fx), has_sw & adds, sem="relaxed")
        tl.atomic_add(target + below + CHANNELS, lower * fx, has_se & adds, sem="relaxed")
        tl.debug_barrier()  # every thread has read its gradients before any is overwritten
        tl.store(column, (value * factor).to(columns.dtype.element_ty), mask=wanted)

    tl.store(positions_grad + 2 * sample, x_grad, mask=live)
    tl.store(positions_grad + 2 * sample + 1, y_grad, mask=live)
    if mask is not None:
        tl.store(mask_grad + sample, factor_grad, mask=live)
