"""A GPU for machines that have none.

Its tensors follow CUDA's rules for devices and autocast, it records and replays graphs, runs out
of memory, and notes each time that the host would wait. Portable code stands in for the Triton
kernels. It knows nothing of time, of streams, or of the memory that cuDNN takes.
"""

import functools
import inspect
import multiprocessing
import shutil
import sys
import traceback

import pytest
import torch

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
    """Runs a test in a child process. Its argument `card`, a `Card`, becomes that one's GPU."""

    @functools.wraps(test)
    def in_a_child(**fixtures):
        if obstacle := _obstacle():
            pytest.skip(obstacle)
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_run, args=(test, fixtures, sender))
        child.start()
        sender.close()
        try:
            assert receiver.poll(_MAX_SECONDS), "the test hangs"
            if failure := receiver.recv():
                pytest.fail(failure, pytrace=False)
            child.join(10)
        finally:
            child.kill()

    assert "card" in inspect.signature(test).parameters
    return in_a_child


def _run(test, fixtures, sender):
    from .driver import install

    try:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        install(fixtures["card"])
        test(**fixtures)
    except BaseException:
        sender.send(traceback.format_exc())
    else:
        sender.send(None)


__all__ = ["Card", "on_a_pretend_gpu"]
