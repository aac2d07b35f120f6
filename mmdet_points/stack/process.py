"""A Runner changes settings of the whole process, and never changes them back."""

import multiprocessing
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import cv2
import numpy as np
import torch
import torch._dynamo
import torch._functorch.config
from mmengine.logging import MMLogger
from mmengine.utils import ManagerMixin


@contextmanager
def process_state_kept() -> Iterator[None]:
    """Afterwards, the process has its settings, random numbers and current logger again."""
    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng([]))
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(cv2.setNumThreads, cv2.getNumThreads())
        start_method = multiprocessing.get_start_method(allow_none=True)
        undo.callback(multiprocessing.set_start_method, start_method, force=True)
        for owner, name in (
            (torch.backends.cudnn, "benchmark"),
            (torch.backends.cudnn, "deterministic"),
            (torch._dynamo.config, "cache_size_limit"),
            (torch._dynamo.config, "optimize_ddp"),
            (torch._functorch.config, "backward_pass_autocast"),
        ):
            if hasattr(owner, name):
                undo.callback(_reset, owner, name, getattr(owner, name))
        undo.callback(_reset_determinism, torch.are_deterministic_algorithms_enabled())
        undo.callback(_keep_only, {kind: dict(kind._instance_dict) for kind in _managed()})
        yield


def _reset(owner: Any, name: str, value: Any) -> None:
    if getattr(owner, name) != value:
        setattr(owner, name, value)


def _reset_determinism(was_on: bool) -> None:
    if torch.are_deterministic_algorithms_enabled() != was_on:  # setting it imports the compiler
        torch.use_deterministic_algorithms(was_on)


def _managed(kind: Any = ManagerMixin) -> Iterator[Any]:
    """mmengine keeps each logger, message hub, visualizer and scope for good, by its name."""
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _managed(subclass)


def _keep_only(before: dict[Any, dict[str, Any]]) -> None:
    for kind in _managed():
        instances, earlier = kind._instance_dict, before.get(kind, {})
        for instance in (instances[name] for name in instances.keys() - earlier.keys()):
            for handler in instance.handlers if isinstance(instance, MMLogger) else ():
                handler.close()
        instances.clear()
        instances.update(earlier)
