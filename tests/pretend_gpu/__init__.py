"""A GPU for machines that have none.

Its tensors follow CUDA's rules for devices and autocast, it records and replays graphs, runs out
of memory, and notes each time that the host would wait. Portable code stands in for the Triton
kernels. It knows nothing of time, of streams, or of the memory that cuDNN takes.
"""

import functools
import importlib
import io
import multiprocessing
import shutil
import sys
import traceback
from contextlib import redirect_stdout

import pytest
import torch
from mmengine.registry import init_default_scope

from mmdet_points.stack.memory import exempt_imports_from_collection

from .card import Card

_MAX_SECONDS = 900


def _obstacle():
    if torch.cuda.is_available():
        return "there is a real GPU"
    if sys.platform != "linux" or not shutil.which("g++"):
        return "the pretend GPU needs Linux and g++"
    if torch.__version__ < "2.11" or not torch.version.cuda:
        return "the pretend GPU needs a CUDA build of PyTorch 2.11 or later"
    return None


def on_a_pretend_gpu(test):
    """Runs a test in a child process. Its argument `card`, a `Card`, becomes that one's GPU.

    Its other arguments must be picklable, but for `monkeypatch`.
    """

    @functools.wraps(test)
    def in_a_child(**fixtures):
        if obstacle := _obstacle():
            pytest.skip(obstacle)
        # A fork of this process would wait for ever for the threads that libraries have started
        # here. The server has only imported them.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.helpers", f"{__name__}.driver"])
        sent = {name: None if name == "monkeypatch" else v for name, v in fixtures.items()}
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_run, args=(test.__module__, test.__name__, sent, sender))
        child.start()
        sender.close()
        try:
            assert receiver.poll(_MAX_SECONDS), "the test hangs"
            failure, output = receiver.recv()
            print(output)
            if failure:
                pytest.fail(failure, pytrace=False)
            child.join(10)
        finally:
            child.kill()

    return in_a_child


def _run(module, name, fixtures, sender):
    from .driver import install

    failure = None
    with redirect_stdout(io.StringIO()) as output:
        try:
            test = getattr(importlib.import_module(module), name).__wrapped__
            if "monkeypatch" in fixtures:
                fixtures["monkeypatch"] = pytest.MonkeyPatch()
            init_default_scope("mmdet")
            exempt_imports_from_collection()
            torch.manual_seed(0)
            install(fixtures["card"])
            test(**fixtures)
        except BaseException:
            failure = traceback.format_exc()
    sender.send((failure, output.getvalue()))


__all__ = ["Card", "on_a_pretend_gpu"]
