"""What the pretend GPU runs in place of the Triton kernels, which `tests/ops` checks for real."""

import atexit
import os
import shutil
import tempfile

import torch

from mmdet_points.ops import (
    bumps_portable,
    deform_portable,
    deform_triton,
    group_norm_portable,
    group_norm_triton,
    pooling_portable,
    soft_nms_portable,
    trials,
    verdict_cache,
    verdicts,
)

_measure = trials.measure


def _below_autograd(portable):
    """The arguments may still say that they require gradients."""
    return torch.no_grad()(portable)


def _deform_linear(table, maps, positions, weight, mask):
    """Multiplies in float32, as most CPUs take minutes over products in half precision."""
    result = deform_portable.deform_linear(table.float(), maps, positions, weight.float(), mask)
    return result.to(table.dtype)


def _deform_linear_backward(grad, table, maps, positions, weight, mask):
    inputs = table.float(), maps, positions, weight.float(), mask
    gradients = deform_portable.deform_linear_backward(grad.float(), *inputs)
    like = table, positions, weight, positions
    return tuple(values.to(own.dtype) for values, own in zip(gradients, like, strict=True))


def _draw_bumps(profiles, squares, reach, height, width, channels):
    """The portable operator wraps around the map's edge, where the kernel would write past it."""
    _, _, channel, left, top, right, bottom = squares.unbind(2)
    is_drawn = (profiles[..., 1] > 0) & (right > left) & (bottom > top)
    fits = (left >= 0) & (top >= 0) & (right <= width) & (bottom <= height)
    assert (fits & (channel >= 0) & (channel < channels))[is_drawn].all(), "a write out of bounds"
    return bumps_portable.draw_bumps(profiles, squares, reach, height, width, channels)


# By the operator's name without its namespace. Each takes that operator's arguments.
STAND_INS = dict(
    deform_linear=_below_autograd(_deform_linear),
    deform_linear_backward=_below_autograd(_deform_linear_backward),
    running_max=_below_autograd(pooling_portable.running_max),
    running_max_backward=_below_autograd(pooling_portable.running_max_backward),
    normalize_groups=_below_autograd(group_norm_portable.normalize_groups),
    pick_boxes=_below_autograd(soft_nms_portable.pick_boxes),
    draw_bumps=_below_autograd(_draw_bumps),
)


def _bytes(tensor):
    return tensor.numel() * tensor.element_size()


def _copies(*tensors):
    """A launcher first makes its inputs contiguous."""
    return sum(_bytes(t) for t in tensors if t is not None and not t.is_contiguous())


def _columns(table, positions):
    return positions.shape[0] * positions.shape[1] * table.shape[1] * table.element_size()


def _deform_scratch(table, maps, positions, weight, mask):
    copies = _copies(table, maps, positions, weight, mask)
    if deform_triton.fuses(table, weight, torch.cuda.get_device_capability()):
        return copies
    is_grouped = weight.shape[2] < table.shape[1]  # Then the product is transposed into the result.
    product = is_grouped * len(maps) * len(weight) * table.element_size()
    return copies + _columns(table, positions) + product


def _deform_backward_scratch(grad, table, maps, positions, weight, mask):
    sums = 0 if table.dtype == torch.float32 else 4 * table.numel()
    return _copies(grad, table, maps, positions, weight, mask) + _columns(table, positions) + sums


def _group_norm_scratch(cells, *_):
    return _copies(cells) + 4 * len(cells) * (group_norm_triton.SLICES + 1) * 2 * cells.shape[2]


# The device memory that a launcher holds beyond its results, from the same arguments' shapes.
SCRATCH_BYTES = dict(
    deform_linear=_deform_scratch,
    deform_linear_backward=_deform_backward_scratch,
    running_max=lambda input, *_: _copies(input),
    running_max_backward=lambda grad, records, *_: _copies(grad, records),
    normalize_groups=_group_norm_scratch,
    pick_boxes=lambda planes, scores, *_: _copies(planes) + _bytes(scores),
    draw_bumps=lambda profiles, squares, *_: _copies(profiles, squares),
)


def install(has_values=True):
    """Makes this process's trials small, lets a kernel win on time, and keeps verdicts private.

    Tensors without values cannot be compared, so then every kernel is approved untried.
    """
    folder = os.environ[verdict_cache.FOLDER_VARIABLE] = tempfile.mkdtemp(prefix="verdicts")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    verdicts._approved.clear()

    def measure_quickly(trial, device, dtype, small):
        return _measure(trial, device, dtype, True) if has_values else trials.Measurement(0, 1, 2)

    trials.measure = measure_quickly
    trials.milliseconds = lambda runs, device: [1.0, 2.0][: len(runs)]
