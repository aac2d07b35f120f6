"""Makes this process believe in a `Card`. There is no way back, so it is for a child process."""

import ctypes
import subprocess
import tempfile
import threading
import zlib
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import mmengine.device.utils
import torch
from torch.optim import optimizer
from torch.utils import _foreach_utils

from mmdet_points.stack.files import written_whole

from . import graphs, kernels
from .card import Pool
from .tensors import Factories, GpuTensor

SHIM = Path(__file__).with_name("shim.cpp")


def built_shim():
    root = Path(torch.__file__).parent
    version = zlib.crc32(SHIM.read_bytes() + torch.__version__.encode())
    library = SHIM.with_name("__pycache__") / f"shim_{version:x}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory() as scratch, written_whole(library) as partial_library:
            flags = "-std=c++20", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib"
            built = Path(scratch, library.name)
            subprocess.run(["g++", SHIM, *flags, "-lc10", "-ltorch_cpu", "-o", built], check=True)
            partial_library.write_bytes(built.read_bytes())
    return library


def install(card):
    ctypes.CDLL(str(built_shim())).stand_in_for_the_driver()
    vars(torch.cuda).update(_answers(card))
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    torch.backends.cudnn.version = lambda: 90000
    torch.Tensor.pin_memory = lambda tensor, *_: tensor
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    for module in (optimizer, _foreach_utils):
        module._foreach_supported_types.append(GpuTensor)
    mmengine.device.utils.DEVICE = "cuda"
    kernels.install(has_values=card.backing.type != "meta")

    run = threading.Thread.run
    threading.Thread.run = lambda thread: (_enter(card), run(thread))
    _enter(card)


def _enter(card):
    """These hold for one thread."""
    torch.autograd.set_multithreading_enabled(False)
    torch._C._set_only_lift_cpu_tensors(True)
    Factories(card).__enter__()


def _answers(card):
    major, minor = card.capability
    name = f"Pretend sm_{major}{minor}"
    properties = SimpleNamespace(name=name, major=major, minor=minor, total_memory=card.memory)
    stream = SimpleNamespace(wait_stream=lambda other: None)
    constants = dict(
        is_available=True,
        is_bf16_supported=True,  # below sm_80 too, by emulation
        device_count=1,
        current_device=0,
        _exchange_device=0,
        _maybe_exchange_device=0,
        get_device_name=name,
        get_device_capability=card.capability,
        get_device_properties=properties,
        get_rng_state=torch.zeros(16, dtype=torch.uint8),
        Stream=stream,
        current_stream=stream,
        stream=nullcontext(),
    )
    ignored = "_lazy_init manual_seed manual_seed_all set_device set_rng_state"
    constants |= dict.fromkeys(ignored.split())
    return {name: partial(_constant, value) for name, value in constants.items()} | dict(
        CUDAGraph=partial(graphs.Graph, card),
        empty_cache=_drop_failed_backward_pass,
        graph=graphs.capture,
        graph_pool_handle=Pool,
        is_current_stream_capturing=lambda: card.capture is not None,
        synchronize=lambda *_: card.wait("synchronize"),
        memory_reserved=lambda *_: card.reserved,
        max_memory_reserved=lambda *_: card.peak,
        max_memory_allocated=lambda device=None: card.peak,
        reset_peak_memory_stats=lambda *_: setattr(card, "peak", card.reserved),
    )


@torch.enable_grad()
def _drop_failed_backward_pass():
    """A GPU has a thread that discards the rest of such a pass. Here that stays queued, with its
    tensors, until the next pass on this thread."""
    with torch.inference_mode(False):
        torch.ones((), requires_grad=True).neg().backward()


def _constant(value, /, *_, **__):
    return value
