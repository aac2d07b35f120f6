"""A stand-in for `mmcv._ext`, the compiled half of mmcv that `mmcv-lite` leaves out.

mmcv's own Python wrappers call these functions, and so dictate their names and arguments.
Results are written into tensors that the wrappers allocate.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

from ..ops import deform_conv2d, deform_roi_pool, soft_nms
from ..ops.soft_nms import METHODS

NAME = "mmcv._ext"
_OPERATORS: dict[str, Callable[..., Any]] = {}


def install() -> None:
    """Supplies the stand-in, unless compiled mmcv is there."""
    if NAME not in sys.modules and find_spec(NAME) is None:
        sys.modules[NAME] = stand_in()


def stand_in() -> ModuleType:
    # mmengine gives deformable offsets their own learning rate only if this module has a loader.
    module = module_from_spec(ModuleSpec(NAME, __spec__.loader, origin=__name__))
    vars(module).update(_OPERATORS, __getattr__=_missing_operator)
    return module


def is_compiled() -> bool:
    """Whether mmcv runs on its own compiled operators."""
    spec = find_spec(NAME)
    return spec is not None and spec.origin != __name__


def _missing_operator(name: str) -> Callable[..., NoReturn]:
    # mmcv looks up every operator as it is imported, so only a call may fail.
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _refuse(name)


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(
        f"mmcv's operator {name} needs compiled mmcv; mmdet_points stands in only for NMS, "
        "soft-NMS, average RoIAlign, deformable convolution and RoI pooling, and focal loss. Use a "
        "model without it, or an environment with PyTorch 2.1 and `mim install mmcv==2.1.0`."
    )


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    _OPERATORS[function.__name__] = function
    return function


def _write_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor, into: Sequence[Tensor]
) -> None:
    """Runs `function` again under autograd, as mmcv's wrappers keep no graph."""
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        result = function(*leaves)
        gradients = torch.autograd.grad(result, leaves, grad.to(result.dtype))
    for target, gradient in zip(into, gradients, strict=True):
        target.copy_(gradient)


@_operator
def get_compiler_version() -> str:
    return "n/a"


_OPERATORS["get_compiling_cuda_version"] = get_compiler_version


@_operator
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """With offset 1, mmcv counts both end pixels as inside a box."""
    widened = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1).float()
    return torchvision.ops.nms(widened, scores.float(), iou_threshold)


@_operator
def softnms(
    boxes: Tensor, scores: Tensor, detections: Tensor, method: int, offset: int, **settings: Any
) -> Tensor:
    kept, scores = soft_nms(boxes, scores, method=METHODS[method], offset=offset, **settings)
    detections[: len(kept)] = torch.cat([boxes[kept], scores[:, None]], 1)
    return kept


def _roi_align(
    input: Tensor,
    rois: Tensor,
    aligned_height: int,
    aligned_width: int,
    pool_mode: int,
    **settings: Any,
) -> Tensor:
    if pool_mode == 0:
        _refuse("roi_align with pool_mode='max'")
    size = (aligned_height, aligned_width)
    return torchvision.ops.roi_align(input, rois.to(input.dtype), size, **settings)


@_operator
def roi_align_forward(
    input: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **settings: Any
) -> None:
    output.copy_(_roi_align(input, rois, **settings))


@_operator
def roi_align_backward(grad: Tensor, rois: Tensor, *buffers: Tensor, **settings: Any) -> None:
    input_grad = buffers[-1]  # pooling is linear, so any input gives the same gradient
    _write_gradients(partial(_roi_align, rois=rois, **settings), [input_grad], grad, [input_grad])


def _roi_pool(
    rois: Tensor, settings: dict[str, Any], input: Tensor, offset: Tensor | None = None
) -> Tensor:
    size = settings["pooled_height"], settings["pooled_width"]
    options = {name: settings[name] for name in ("spatial_scale", "sampling_ratio", "gamma")}
    return deform_roi_pool(input, rois, offset, size, **options)


@_operator
def deform_roi_pool_forward(*tensors: Tensor, **settings: Any) -> None:
    input, rois, offset, output = tensors
    output.copy_(_roi_pool(rois, settings, input, offset if offset.numel() else None))


@_operator
def deform_roi_pool_backward(*tensors: Tensor, **settings: Any) -> None:
    grad, input, rois, offset, *into = tensors
    count = 2 if offset.numel() else 1
    if (rois[:, 3:] > rois[:, 1:3]).all(1).any():  # or nothing was sampled
        _write_gradients(
            partial(_roi_pool, rois, settings), [input, offset][:count], grad, into[:count]
        )


def _v1(settings: dict[str, int], **given: Tensor) -> Callable[..., Tensor]:
    return partial(
        deform_conv2d,
        stride=(settings["dH"], settings["dW"]),
        padding=(settings["padH"], settings["padW"]),
        dilation=(settings["dilationH"], settings["dilationW"]),
        **given,
    )


@_operator
def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *buffers: Tensor, **settings: int
) -> None:
    output.copy_(_v1(settings)(input, offset, weight))


@_operator
def deform_conv_backward_input(*tensors: Tensor, **settings: int) -> None:
    input, offset, grad, input_grad, offset_grad, weight, _ = tensors
    _write_gradients(_v1(settings, weight=weight), [input, offset], grad, [input_grad, offset_grad])


@_operator
def deform_conv_backward_parameters(*tensors: Tensor, **settings: int) -> None:
    input, offset, grad, weight_grad, _, _ = tensors
    # The weight is not passed, but its gradient does not depend on it.
    _write_gradients(partial(_v1(settings), input, offset), [weight_grad], grad, [weight_grad])


def _v2(
    settings: dict[str, int], input: Tensor, offset: Tensor, mask: Tensor, *parameters: Tensor
) -> Tensor:
    weight, bias = parameters if settings["with_bias"] else (parameters[0], None)
    stride, padding, dilation = (
        (settings[f"{name}_h"], settings[f"{name}_w"]) for name in ("stride", "pad", "dilation")
    )
    return deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)


@_operator
def modulated_deform_conv_forward(*tensors: Tensor, **settings: int) -> None:
    input, weight, bias, _, offset, mask, output, _ = tensors
    output.copy_(_v2(settings, input, offset, mask, weight, bias))


@_operator
def modulated_deform_conv_backward(*tensors: Tensor, **settings: int) -> None:
    input, weight, bias, _, offset, mask, _ = tensors[:7]
    input_grad, weight_grad, bias_grad, offset_grad, mask_grad, grad = tensors[7:]
    count = 5 if settings["with_bias"] else 4
    inputs = [input, offset, mask, weight, bias][:count]
    into = [input_grad, offset_grad, mask_grad, weight_grad, bias_grad][:count]
    _write_gradients(partial(_v2, settings), inputs, grad, into)


def _focal_loss(logits: Tensor, labels: Tensor, weight: Tensor, **settings: float) -> Tensor:
    is_label = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    loss = torchvision.ops.sigmoid_focal_loss(logits.float(), is_label.float(), **settings)
    return loss * weight[labels, None] if len(weight) else loss


@_operator
def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **settings: float
) -> None:
    output.copy_(_focal_loss(logits, labels, weight, **settings))


@_operator
def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, logits_grad: Tensor, **settings: Any
) -> None:
    loss = partial(_focal_loss, labels=labels, weight=weight, **settings)
    _write_gradients(loss, [logits], torch.ones_like(logits), [logits_grad])
