import ctypes
import platform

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
