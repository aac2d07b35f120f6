"""What this installation can run, and how the operators are being run at the moment."""

from importlib import import_module
from importlib.util import find_spec

import torch
import torch._dynamo
from torch import Tensor

is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._dynamo.is_compiling


def _register_kernels() -> str | None:
    """Defines the `torch.ops.mmdet_points` operators, or says why it cannot."""
    if not hasattr(torch.library, "custom_op"):
        return "PyTorch is older than 2.4"
    try:
        if find_spec("triton") is None:
            return "Triton is not installed"
        for family in ("bumps", "deform", "group_norm", "pooling", "soft_nms"):
            import_module(f".{family}_triton", __package__)
    except Exception as error:  # A broken installation may raise anything.
        return f"Triton fails to load ({in_one_line(error)})"
    return None


def in_one_line(error: Exception) -> str:
    """A compiler prints pages of source first, and the cause last."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[-1].strip()[:200]}" if lines else type(error).__name__


TRITON_OBSTACLE = _register_kernels()
"""Why there are no Triton kernels on this installation, or None. Only a trial shows if they run."""


def kernel_obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    """Why no kernel is even tried on such tensors, or None."""
    if device.type != "cuda":
        return "the kernels need a CUDA device"
    if dtype == torch.float64:
        return "the kernels compute in float32"
    if torch.are_deterministic_algorithms_enabled():
        return "deterministic algorithms are on, and some kernels add atomically"
    return TRITON_OBSTACLE


def product_dtype(tensor: Tensor) -> torch.dtype:
    """Its own, or autocast's. Asking an operator works on every device and version."""
    probe = tensor.new_empty(0, 0)
    return torch.mm(probe, probe).dtype


def is_exporting() -> bool:
    """Whether a graph is being traced for ONNX, which lacks some operators."""
    return torch.onnx.is_in_onnx_export()


def may_read(tensor: Tensor) -> bool:
    """Whether shapes may follow its values: a GPU would stall for them, and a graph is fixed."""
    return tensor.is_cpu and not is_compiling()
