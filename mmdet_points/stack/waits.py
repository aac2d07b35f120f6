"""Finds the operators that make the host wait for a GPU. No CUDA graph can hold one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_BY_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def reads_values(operator: Any, args: Sequence[Any]) -> bool:
    """Whether its result is a Python number, or has a shape that follows its input's values."""
    if operator.overloadpacket.__name__ in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return not _BY_VALUES.isdisjoint(operator.tags)


class Watch(TorchDispatchMode):
    """Notes the operators that need the host, and those that need other processes."""

    def __init__(self) -> None:
        super().__init__()
        self.waits: list[str] = []
        self.collectives: list[str] = []

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        name = operator.overloadpacket.__name__
        if "c10d" in operator.namespace:
            self.collectives.append(name)
        tensors = [t for t in tree_flatten((args, kwargs, result))[0] if torch.is_tensor(t)]
        if any(tensor.is_cuda for tensor in tensors):
            # A host's scalar goes along as an argument, unless it is itself copied.
            is_mixed = any(t.is_cpu and (t.ndim or "copy" in name) for t in tensors)
            is_from_python = name == "lift_fresh"  # as by torch.tensor(..., device="cuda")
            if is_mixed or is_from_python or reads_values(operator, args):
                self.waits.append(name)
        return result
