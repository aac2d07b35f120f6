"""CUDA graphs: a replay runs the recorded operators again, on the memory that they had."""

import time
import weakref
from contextlib import contextmanager

import torch

from .card import Pool
from .tensors import leaves


class Graph:
    def __init__(self, card):
        self.card, self.memory, self.steps = card, None, []
        self.borrowed = []  # a real graph knows only the addresses, and keeps nothing alive
        self.overwritten = {}

    def pool(self):
        return self.memory

    def record(self, run, args, kwargs, result, inputs):
        self.steps.append((run, args, kwargs, result))
        self.borrowed += [weakref.ref(t.block) for t in inputs if t.block.pool is not self.memory]

    def replay(self):
        assert all(block() for block in self.borrowed), "the graph reads memory that was freed"
        with self.card.queue, torch._C._DisableTorchDispatch(), torch._C._DisableAutocast():
            self.card.counts["replays"] += 1
            with torch._C.DisableTorchFunction(), torch.no_grad():
                for run, args, kwargs, result in self.steps:
                    for old, new in zip(leaves(result), leaves(run(*args, **kwargs)), strict=True):
                        if old is not new:
                            old.copy_(new)
        time.sleep(0)  # the real call lets other threads run too

    def keep_values(self, inputs):
        """A real capture runs nothing. This one needs values, so it takes its writes back."""
        for tensor in inputs:
            if tensor.block.pool is not self.memory and id(tensor.backing) not in self.overwritten:
                self.overwritten[id(tensor.backing)] = tensor.backing, tensor.backing.clone()


@contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    card = graph.card
    graph.memory = pool or Pool()
    card.pools.add(graph.memory)
    card.counts["captures"] += 1
    card.wait("a capture")  # it starts by synchronising
    card.thread.capture, random_state = graph, torch.get_rng_state()
    try:
        yield
    finally:
        card.thread.capture = None
        torch.set_rng_state(random_state)
        while graph.overwritten:
            backing, before = graph.overwritten.popitem()[1]
            backing.copy_(before)
