"""Replays a function as CUDA graphs, which spares the host launching its kernels one by one."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..ops import verdicts
from .devices import current
from .fast_paths import FastPath, Results, Unusable, Yardstick
from .memory import collector_paused
from .waits import Watch

Function = Callable[..., Results]

MAX_GRAPHS = 32
MAX_MEMORY_SHARE = 0.5  # nothing else can use a graph's memory, and other shapes need as much


class _Graph(NamedTuple):
    kernels: Any
    inputs: list[Tensor]
    outputs: Results

    def replay(self, inputs: Sequence[Tensor]) -> Results:
        for held, given in zip(self.inputs, inputs, strict=True):
            held.copy_(given)
        self.kernels.replay()
        return {name: values.clone() for name, values in self.outputs.items()}


class GraphCache(FastPath):
    """Holds a graph for each shape of the inputs that keeps coming.

    The graphs share one pool of memory, and their inputs and outputs lie outside it. Nothing in
    the pool outlives a replay, so they may be replayed in any order.

    Args:
        sightings: A shape is captured when it comes for this time.
        undone: A context that takes back the function's side effects, for its trial runs.
    """

    def __init__(
        self,
        doing: str,
        yardstick: Yardstick,
        sightings: int,
        undone: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        super().__init__(doing, yardstick)
        self.sightings, self.undone = sightings, undone
        self.graphs: dict[Hashable, _Graph] = {}
        self.seen: Counter[Hashable] = Counter()
        self._buffers: dict[Hashable, Tensor] = {}
        self._stream: Any = None  # a pool's memory is reused only within one stream
        self._last_stream: Any = None
        self._lock = threading.RLock()

    def clear(self) -> None:
        self.graphs.clear()
        self._buffers.clear()
        self.seen.clear()

    @contextmanager
    def turn(self, device: torch.device) -> Iterator[None]:
        """The buffers serve one caller at a time, on the host and then on the GPU."""
        with self._lock, current(device):
            stream = torch.cuda.current_stream()
            if self._last_stream not in (None, stream):
                stream.wait_stream(self._last_stream)
            self._last_stream = stream
            yield

    def replay(
        self,
        function: Function,
        inputs: tuple[Any, ...],
        settings: Hashable = None,
        uncompiled: Function | None = None,
    ) -> Results | None:
        """`function(*inputs)`, or None if there is no graph for it.

        Args:
            inputs: Tensors on one GPU, which tuples and dicts may hold.
            settings: Whatever else than the inputs and the values of weights decides the result.
            uncompiled: If `function` is compiled, the same in operators that can be watched.
        """
        tensors, nesting = tree_flatten(inputs)
        key = settings, *((tensor.shape, tensor.dtype) for tensor in tensors)

        def capture_and_replay() -> Results | None:
            self.seen[key] += 1
            is_due = self.seen[key] >= self.sightings and len(self.graphs) < MAX_GRAPHS
            if is_due and key not in self.graphs:
                if not self.graphs:
                    self._require_no_waits(lambda: (uncompiled or function)(*inputs))
                held = [self._buffer(at, tensor).copy_(tensor) for at, tensor in enumerate(tensors)]
                self._add(key, lambda: function(*tree_unflatten(held, nesting)), held)
            return self.graphs[key].replay(tensors) if key in self.graphs else None

        with self.turn(tensors[0].device):
            return self.attempt(capture_and_replay)

    def _require_no_waits(self, run: Callable[[], Results]) -> None:
        """CUDA would refuse them too, but PyTorch does not fully recover from that."""
        with self.undone(), Watch() as watch:
            run()
        if watch.waits:
            raise Unusable(f"the operator {watch.waits[0]} makes the host wait")

    def _buffer(self, role: Hashable, like: Tensor) -> Tensor:
        key = role, like.shape, like.dtype
        if key not in self._buffers:
            self._buffers[key] = torch.empty_like(like)
        return self._buffers[key]

    def _add(self, key: Hashable, run: Callable[[], Results], inputs: list[Tensor]) -> None:
        with self.undone(), self._on_own_stream():
            expected = run()  # also lets libraries set up their workspace for this stream
        if not self.yardstick.can_judge(expected, expected):
            return
        outputs = {name: self._buffer(name, values) for name, values in expected.items()}
        graph = _Graph(self._captured(run, outputs), inputs, outputs)
        memory = torch.cuda.get_device_properties(inputs[0].device).total_memory
        if torch.cuda.memory_reserved() > MAX_MEMORY_SHARE * memory:
            raise Unusable("a graph would leave too little of the GPU's memory for other work")
        with self.undone():
            graph.kernels.replay()
        self.require_agreement(outputs, expected)
        self.graphs[key] = graph

    def _captured(self, run: Callable[[], Results], outputs: Results) -> Any:
        pools = (graph.kernels.pool() for graph in self.graphs.values())
        pool = next(pools, None) or torch.cuda.graph_pool_handle()
        # A kernel's trial in another thread would spoil the capture, as would collecting a graph.
        with verdicts.LOCK, collector_paused(), self._on_own_stream():
            try:
                with _capture(pool) as kernels:
                    for name, values in run().items():
                        outputs[name].copy_(values)
            except Exception:
                _recover(pool, next(iter(outputs.values())))
                raise
        return kernels

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        self._stream = self._stream or torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)


@contextmanager
def _capture(pool: Any) -> Iterator[Any]:
    kernels, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    # By default, the loader's thread would spoil the capture by pinning memory.
    with torch.cuda.graph(kernels, pool, stream, capture_error_mode="thread_local"):
        yield kernels


def _recover(pool: Any, scratch: Tensor) -> None:
    """After a capture that CUDA has refused, PyTorch may still take it for running."""
    names = "_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"
    with suppress(Exception):  # as where the capture has ended by itself
        end_allocating = next(getattr(torch._C, n) for n in names if hasattr(torch._C, n))
        end_allocating(torch.cuda.current_device(), pool)
        torch._C._cuda_releasePool(torch.cuda.current_device(), pool)
    with suppress(Exception), _capture(None):  # only one that ends well frees the random generator
        scratch.zero_()
