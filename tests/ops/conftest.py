import pytest

from mmdet_points.ops import backend
from tests.helpers import DEVICE


@pytest.fixture(params=["portable", "triton"])
def device(request, monkeypatch):
    """Runs a test on each backend."""
    if request.param == "triton" and backend.TRITON_OBSTACLE:
        pytest.skip(backend.TRITON_OBSTACLE)
    monkeypatch.setattr(backend, "use_triton", lambda _: request.param == "triton")
    if request.param == "triton" and DEVICE == "cpu":
        teach_the_interpreter_bf16(monkeypatch)
    return DEVICE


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
