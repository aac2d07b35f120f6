"""The pretend card: its memory, its one queue of work, and a record of what it was asked."""

import threading
import traceback
import weakref
from collections import Counter

import torch


class Pool:
    """A graph's memory. It keeps the most that it ever needed, for as long as it lives."""

    def __init__(self):
        self.used = self.size = 0


class Block:
    """The memory of a tensor and its views."""

    def __init__(self, card, size, pool):
        self.card, self.size, self.pool = card, size, pool
        card.claim(size, pool)

    def __del__(self):
        self.card.claim(-self.size, self.pool)


class Card:
    """Without `values`, tensors have only shapes, and read as zeros: full-size models are quick."""

    def __init__(self, capability=86, gibibytes=24, values=True):
        self.arguments = capability, gibibytes, values
        self.capability, self.memory = divmod(capability, 10), int(gibibytes * 2**30)
        self.backing = torch.device("cpu" if values else "meta")
        self.queue = threading.RLock()  # as on a stream, work does not overlap
        self.thread = threading.local()  # its `capture`, if one is running
        self.pools = weakref.WeakSet()
        self.used = self.peak = 0
        self.counts = Counter()  # of operators by name, and of "captures" and "replays"
        self.waits = []  # the places in the code that made the host wait

    def __reduce__(self):
        return Card, self.arguments

    @property
    def capture(self):
        return getattr(self.thread, "capture", None)

    @property
    def reserved(self):
        return self.used + sum(pool.size for pool in self.pools)

    def claim(self, size, pool):
        if pool is None:
            self.used += size
        else:
            pool.used += size
            pool.size = max(pool.size, pool.used)

    def allocate(self, size):
        pool = self.capture and self.capture.memory
        growth = max(size - (pool.size - pool.used if pool else 0), 0)
        if self.reserved + growth > self.memory:
            raise torch.cuda.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
        self.peak = max(self.peak, self.reserved + growth)
        return Block(self, size, pool)

    def wait(self, operator):
        if self.capture:
            raise RuntimeError(f"{operator}: operation not permitted when stream is capturing")
        places = (
            f"{frame.f_code.co_filename}:{line}"
            for frame, line in traceback.walk_stack(None)
            if "/torch/" not in frame.f_code.co_filename
            and "/pretend_gpu/" not in frame.f_code.co_filename
            and not frame.f_code.co_name.startswith("__torch_")
        )
        self.waits.append(next(places, "?"))
