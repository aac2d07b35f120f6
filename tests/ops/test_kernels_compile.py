"""What the machine code costs on real cards. `compile_kernels.py` builds it without one."""

import json
import re
from pathlib import Path

import pytest

from mmdet_points.ops import backend
from tests.helpers import python, run_python

pytestmark = pytest.mark.skipif(bool(backend.TRITON_OBSTACLE), reason=str(backend.TRITON_OBSTACLE))

# The most that one block may ask for, in KiB, from the CUDA programming guide.
SHARED_MEMORY = {75: 64, 80: 163, 86: 99, 90: 227, 120: 99}
# For each 16 x 8 x 16 tile. If every warp repeats the blend, 256 output channels take over 30.
# With 64 of them, a sample is used a quarter as often. Unaligned rows load in narrow pieces.
INSTRUCTIONS_PER_MMA = dict(head=10, modulated=10, upsampler=32, unaligned=20)


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    command = python(Path(__file__).with_name("compile_kernels.py"), *SHARED_MEMORY)
    command["env"].pop("TRITON_INTERPRET", None)
    command["env"]["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))
    return [json.loads(line) for line in run_python(**command).splitlines()]


@pytest.fixture(params=SHARED_MEMORY, ids="sm_{}".format)
def card(request, builds):
    return [build for build in builds if build["sm"] == request.param]


def test_every_kernel_is_built(builds):
    kernels = set()
    for path in Path(backend.__file__).parent.glob("*_kernels.py"):
        names = re.findall(r"^def ([a-z]\w*)", path.read_text(), re.M)
        kernels |= {f"{path.stem}.{name}" for name in names}
    assert {build["kernel"] for build in builds} == kernels


def test_nothing_spills_and_shared_memory_fits(card):
    for build in card:
        assert build["spilled"] == 0 and build["shared"] <= 1024 * SHARED_MEMORY[build["sm"]], build


def test_the_fused_kernel_runs_only_where_it_keeps_tensor_cores_busy(card):
    fused = {build["case"]: build for build in card if build["kernel"] == "deform_kernels.forward"}
    assert set(fused) == (set(INSTRUCTIONS_PER_MMA) if card[0]["sm"] >= 80 else set())
    for case, build in fused.items():
        assert build["instructions_per_mma"] <= INSTRUCTIONS_PER_MMA[case], build


def test_a_warps_atomics_fall_on_neighbouring_addresses(card):
    """Before sm_90, an atomic instruction adds one value a thread. Later it adds up to four."""
    for build in card:
        if build["kernel"] == "deform_kernels.backward" and build["case"] != "unaligned":
            assert build["atomic_run"] == (4 if build["sm"] >= 90 else 1), build
