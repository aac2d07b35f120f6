"""Settings of the allocator and the garbage collector."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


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


def skip_next_collection() -> None:
    """Makes all objects old, as a search for dead cycles would, but without that search."""
    if not gc.get_freeze_count():  # those that a program has frozen must stay so
        gc.freeze()
        gc.unfreeze()


@cache
def exempt_imports_from_collection() -> None:
    """Spares every later collection, and the exit, a walk over all of PyTorch's objects."""
    gc.freeze()
