import json
from pathlib import Path

import pytest

from mmdet_points.ops import backend
from tests.helpers import run_python


@pytest.mark.skipif(bool(backend.TRITON_OBSTACLE), reason=str(backend.TRITON_OBSTACLE))
def test_kernels_compile_for_sm_80_and_sm_90(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    output = run_python(Path(__file__).with_name("compile_kernels.py"))
    kernels = [json.loads(line) for line in output.splitlines()]
    assert len(kernels) == 26
    for kernel in kernels:
        assert kernel["shared"] <= 64 * 1024, kernel  # all that a T4 has
        if kernel["kernel"].endswith("deform_kernels.forward") and kernel["dtype"] != "fp32":
            assert kernel["tensor_cores"], kernel
