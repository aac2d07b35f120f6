"""What differs between the supported versions of PyTorch, and between devices."""

import inspect
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def resolve_precision(precision: str, device: torch.device) -> torch.dtype:
    """ "auto" is bf16 on a GPU that computes in it, fp16 on an older one, and fp32 elsewhere."""
    if precision != "auto":
        return PRECISIONS[precision]
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_properties(device).major >= 8 else torch.float16


def grad_scaler(device: torch.device, enabled: bool) -> Any:
    if hasattr(torch.amp, "GradScaler"):
        return torch.amp.GradScaler(device.type, enabled=enabled)
    return torch.cuda.amp.GradScaler(enabled=enabled)


def has_fused_step(optimizer: type, device: torch.device) -> bool:
    # Before 2.4 it is for CUDA only, and refuses 1x1 channels-last weights over their strides.
    is_supported = device.type in ("cuda", "cpu") and torch.__version__ >= "2.4"
    return is_supported and "fused" in inspect.signature(optimizer).parameters


def compile_backward_eagerly() -> None:
    """So that a compiler's failure shows in the forward call, where one can still turn back."""
    if hasattr(torch._functorch.config, "force_non_lazy_backward_lowering"):
        torch._functorch.config.force_non_lazy_backward_lowering = True


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Moves a tensor without making the host wait for the device, which takes pinned memory."""
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
