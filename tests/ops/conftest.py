import pytest
import torch

from mmdet_points.ops import backend, trials, verdict_cache, verdicts
from tests.helpers import DEVICE


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """No test sees the verdicts of another, or those of the user."""
    monkeypatch.setenv(verdict_cache.FOLDER_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(verdicts, "_approved", {})
    return tmp_path / "cache"


@pytest.fixture
def triton_device(monkeypatch):
    """Where the kernels run: on the GPU, or else on the CPU in Triton's interpreter."""
    if backend.TRITON_OBSTACLE:
        pytest.skip(backend.TRITON_OBSTACLE)
    if DEVICE == "cpu":
        teach_the_interpreter_bf16(monkeypatch)
        obstacle, gpu = backend.kernel_obstacle, torch.device("cuda")
        monkeypatch.setattr(backend, "kernel_obstacle", lambda _, dtype: obstacle(gpu, dtype))
    return DEVICE


@pytest.fixture(params=["portable", "portable_as_on_a_gpu", "triton"])
def device(request, monkeypatch):
    """Runs a test on each backend. A kernel that fails does not get to fall back."""
    uses_triton = request.param == "triton"
    if uses_triton:
        request.getfixturevalue("triton_device")
        monkeypatch.setattr(verdicts, "call", call_the_kernel)
    if request.param == "portable_as_on_a_gpu":
        monkeypatch.setattr(backend, "may_read", lambda _: False)
    monkeypatch.setattr(verdicts, "approves", lambda *_: uses_triton)
    return DEVICE


def call_the_kernel(_, portable, *arguments):
    return trials.twin(portable)(*arguments)


def teach_the_interpreter_bf16(monkeypatch):
    """Its `tl.dot` would multiply the bits of bf16 numbers as integers."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder

    dot = InterpreterBuilder.create_dot

    def widening_dot(self, a, b, *rest):
        if a.dtype.scalar == tl.bfloat16:
            a, b = self.cast_impl(a, tl.float32), self.cast_impl(b, tl.float32)
        return dot(self, a, b, *rest)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", widening_dot)
