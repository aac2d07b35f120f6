"""Which device a run uses, and in what precision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import mmengine.device.utils
import torch

from ..errors import UserError

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_OUT_OF_MEMORY = re.compile("out of memory|_ALLOC_FAILED")
_NO_ALGORITHM = re.compile("unable to find an engine|valid cuDNN algorithm")


def choose_device(name: str | int | torch.device | None = None) -> torch.device:
    """By default a CUDA GPU, or else the CPU. Apple's GPU lacks some operators, and is used only
    when it is named."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(f"cuda:{name}" if str(name).isdecimal() else name)
        if device != choose_device():  # each of several processes is yet to take its own GPU
            torch.empty(1, device=device)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise UserError(
            f"The device {name} cannot be used: {str(error).splitlines()[0]}"
        ) from error
    return device


@contextmanager
def runner_on(device: torch.device) -> Iterator[None]:
    """The Runner has no option for its device. It takes the one that mmengine chose on import."""
    before, mmengine.device.utils.DEVICE = mmengine.device.utils.DEVICE, device.type
    try:
        with current(device):
            yield
    finally:
        mmengine.device.utils.DEVICE = before


def current(device: torch.device) -> "torch.cuda.device | nullcontext[None]":
    """Makes a GPU the one that a bare "cuda", a new stream and a capture refer to."""
    is_numbered_gpu = device.type == "cuda" and device.index is not None
    return torch.cuda.device(device) if is_numbered_gpu else nullcontext()


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU. cuDNN uses the same words for a full card as for a broken installation."""
    if not isinstance(error, RuntimeError):
        return False
    if _NO_ALGORITHM.search(str(error)):
        free, total = torch.cuda.mem_get_info()
        return free < total / 10
    return bool(_OUT_OF_MEMORY.search(str(error)))


def resolve_precision(precision: str, device: torch.device, training: bool) -> torch.dtype:
    """Left to choose, bf16 on a GPU that computes in it and fp16 on an older one. A CPU that
    computes in bf16 trains in it, and all else is float32."""
    if precision != "auto":
        return PRECISIONS[precision]
    if device.type == "cuda":
        has_bf16 = torch.cuda.get_device_properties(device).major >= 8
        return torch.bfloat16 if has_bf16 else torch.float16
    gains = training and device.type == "cpu" and cpu_computes_in_bf16()
    return torch.bfloat16 if gains else torch.float32


def cpu_computes_in_bf16() -> bool:
    """With AVX512-BF16, which every CPU with AMX has too. Emulating it is slower than float32."""
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)  # since PyTorch 2.5
    return bool(
        has_instructions()
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
