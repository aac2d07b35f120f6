"""What differs between the supported versions of PyTorch, and between devices."""

import inspect
from typing import Any

import torch
import torch._dynamo
import torch._functorch.config
from torch import Tensor

_FIRST_LOSS_SCALE = 512.0  # from the usual 65,536, a run would skip its first steps as overflows


def grad_scaler(device: torch.device, enabled: bool) -> Any:
    if hasattr(torch.amp, "GradScaler"):
        return torch.amp.GradScaler(device.type, _FIRST_LOSS_SCALE, enabled=enabled)
    return torch.cuda.amp.GradScaler(_FIRST_LOSS_SCALE, enabled=enabled)


def has_fused_step(optimizer: type, device: torch.device) -> bool:
    # Before 2.4 it is for CUDA only, and refuses 1x1 channels-last weights over their strides.
    is_supported = device.type in ("cuda", "cpu") and torch.__version__ >= "2.4"
    return is_supported and "fused" in inspect.signature(optimizer).parameters


def prepare_compiler(shapes: int) -> None:
    # Past its limit, dynamo would leave a shape uncompiled without a word.
    torch._dynamo.config.cache_size_limit = max(torch._dynamo.config.cache_size_limit, 4 * shapes)
    # Gradients reach DDP only after the whole backward pass, so splitting it would gain nothing.
    torch._dynamo.config.optimize_ddp = False
    if hasattr(torch._functorch.config, "backward_pass_autocast"):
        # As in eager mode, where float32 layers stay so.
        torch._functorch.config.backward_pass_autocast = "off"


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Moves a tensor without making the host wait for the device, which takes pinned memory."""
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
