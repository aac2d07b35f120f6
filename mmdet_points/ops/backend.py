"""Decides between the Triton kernels and the portable operators."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch
import torch._dynamo
from torch import Tensor

is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._dynamo.is_compiling


def _triton_obstacle() -> str | None:
    if not hasattr(torch.library, "custom_op"):
        return "PyTorch is older than 2.4"
    if find_spec("triton") is None:
        return "Triton is not installed"
    # Triton builds a small C launcher on first use.
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton finds no C compiler"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Triton finds no Python headers"
    return None


TRITON_OBSTACLE = _triton_obstacle()
"""Why Triton cannot run on this installation, or None if it can."""


def use_triton(tensor: Tensor) -> bool:
    return (
        TRITON_OBSTACLE is None
        and tensor.is_cuda
        and tensor.dtype != torch.float64
        and not torch.are_deterministic_algorithms_enabled()  # the kernels add atomically
    )


def product_dtype(tensor: Tensor) -> torch.dtype:
    """Its own, or autocast's. Asking an operator works on every device and version."""
    probe = tensor.new_empty(0, 0)
    return torch.mm(probe, probe).dtype


def allows_tf32() -> bool:
    matmul = torch.backends.cuda.matmul  # its older switch raises once the newer one has been set
    return matmul.fp32_precision == "tf32" if torch.__version__ >= "2.9" else matmul.allow_tf32


def is_exporting() -> bool:
    """To ONNX, which lacks some operators."""
    return torch.onnx.is_in_onnx_export()


def may_read(tensor: Tensor) -> bool:
    """Whether shapes may follow its values: a GPU would stall for them, and a graph is fixed."""
    return tensor.is_cpu and not is_compiling()
