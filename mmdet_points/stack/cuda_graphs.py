"""Replays inference as CUDA graphs: on one image, launching kernels takes longer than they do."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor

Function = Callable[[Tensor], dict[str, Tensor]]

SIGHTINGS = 8  # a capture costs about as much as this many calls
MAX_GRAPHS = 32


class GraphCache:
    """Holds a graph for each input shape that keeps coming. They share one pool of memory."""

    def __init__(self) -> None:
        self.graphs: dict[Hashable, tuple[Any, Tensor, dict[str, Tensor]]] = {}
        self.seen: Counter[Hashable] = Counter()
        self.stream: Any = None  # a pool's memory is reused only within one stream
        self.limit = MAX_GRAPHS

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # a copy of a model has other weights to read

    def call(self, function: Function, input: Tensor, settings: Hashable) -> dict[str, Tensor]:
        """`function` must not exchange values with the host. `settings` holds whatever else than
        the input and the values of weights decides its result."""
        if not input.is_cuda or torch.is_grad_enabled():
            return function(input)
        key = input.shape, settings, torch.is_inference_mode_enabled()
        self.seen[key] += 1
        with torch.cuda.device_of(input):
            if key not in self.graphs:
                if self.seen[key] < SIGHTINGS or len(self.graphs) >= self.limit:
                    return function(input)
                try:
                    self.graphs[key] = self._capture(function, input.clone())
                except RuntimeError as error:  # one that is not the capture's comes again
                    print_log(f"Not replaying predictions: {str(error)[:200]}", "current")
                    self.limit = 0
                    return function(input)
            graph, held_input, outputs = self.graphs[key]
            held_input.copy_(input)
            graph.replay()
        return {name: output.clone() for name, output in outputs.items()}

    def _capture(self, function: Function, input: Tensor) -> tuple[Any, Tensor, dict[str, Tensor]]:
        stream = self.stream = self.stream or torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(input)  # libraries set up their workspace on first meeting a stream
        pool = next((other.pool() for other, _, _ in self.graphs.values()), None)
        # By default, the loader's thread would spoil the capture by pinning memory.
        capture = torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local")
        with torch.cuda.stream(stream), capture:  # one that fails does not switch the stream back
            return graph, input, function(input)
