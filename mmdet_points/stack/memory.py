"""Settings of the allocator and the garbage collector, and running out of memory."""

import ctypes
import gc
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_OUT_OF_MEMORY = re.compile("out of memory|_ALLOC_FAILED")
_NO_ALGORITHM = re.compile("unable to find an engine|valid cuDNN algorithm")


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU. cuDNN uses the same words for a full card as for a broken installation."""
    if not isinstance(error, RuntimeError):
        return False
    if _NO_ALGORITHM.search(str(error)):
        free, total = torch.cuda.mem_get_info()
        return free < total / 10
    return bool(_OUT_OF_MEMORY.search(str(error)))


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks, as PyTorch's CUDA allocator does.

    By default each large tensor is mapped afresh, and faulting its pages in takes ten times as
    long as filling them. This holds for the whole process, so only our own commands ask for it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Millions of new objects that stay would be searched for dead cycles again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def exempt_imports_from_collection() -> None:
    """Spares every later collection, and the exit, a walk over all of PyTorch's objects."""
    gc.freeze()
