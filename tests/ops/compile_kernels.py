"""Builds the kernels for real cards, which takes no card, and prints what the machine code costs.

The real launchers run, so the tiles and specializations are those of a real run. The driver is a
stub that names a card, and each launch stops after the build. Run this outside Triton's
interpreter: `python tests/ops/compile_kernels.py 75 86`.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from mmdet_points.ops import deform_triton

OPERATORS = torch.ops.mmdet_points


class StubDriver:
    def __init__(self, sm):
        self.sm = sm

    def get_current_target(self):
        return GPUTarget("cuda", self.sm, 32)

    def get_current_device(self):
        return self.sm  # Triton keeps builds by device, so each card needs a number of its own.

    def get_current_stream(self, device):
        return None


def deform(half, channels, out_channels=None, groups=1, masked=True, dtype=None):
    table = torch.zeros(8, channels, dtype=dtype or half)
    weight = table.new_zeros(out_channels or channels, 9, channels // groups)
    maps, positions = torch.zeros(3, 3, dtype=torch.int32), torch.zeros(3, 9, 1, 2)
    inputs = table, maps, positions, weight, torch.zeros(3, 9, 1) if masked else None
    OPERATORS.deform_linear_backward(OPERATORS.deform_linear(*inputs), *inputs)


def others(half):
    cells, ones = torch.zeros(2, 32, 32, 256, dtype=half), torch.ones(256)
    OPERATORS.running_max_backward(*OPERATORS.running_max(cells, 1, True), 1, True)
    OPERATORS.normalize_groups(cells.flatten(1, 2), 32, ones, ones, 1e-5)
    OPERATORS.pick_boxes(torch.zeros(6, 2, 99), torch.zeros(2, 99), 9, 0.5, 0.5, 0.1, "linear")
    OPERATORS.draw_bumps(torch.zeros(2, 16, 2), torch.zeros(2, 16, 7).int(), 9, 128, 128, 80)


CASES = dict(
    head=partial(deform, channels=256, masked=False),
    modulated=partial(deform, channels=256),
    upsampler=partial(deform, channels=64),
    unaligned=partial(deform, channels=262, out_channels=256),
    resnext=partial(deform, channels=512, groups=64),
    float32=partial(deform, channels=256, dtype=torch.float32),
    others=others,
)


def builds(sm, case):
    """The name and the build of every kernel that a case launches on a card."""
    built, run = [], JITFunction.run

    def build_only(kernel, *args, grid, warmup, **options):
        name = f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"
        built.append((name, run(kernel, *args, grid=grid, warmup=True, **options)))

    triton.runtime.driver.set_active(StubDriver(sm))
    with (
        mock.patch.object(JITFunction, "run", build_only),
        mock.patch.object(deform_triton, "capability", lambda _: divmod(sm, 10)),
    ):
        case(torch.bfloat16 if sm >= 80 else torch.float16)
    return built


def read_binary(build, tool, flag):
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "kernel.cubin")
        binary.write_bytes(build.asm["cubin"])
        return subprocess.check_output([tool.path, flag, binary], text=True, stderr=subprocess.PIPE)


def inner_loop(build):
    """The opcodes of the shortest loop that multiplies on tensor cores."""
    opcodes, labels, loops = [], {}, []
    for line in read_binary(build, triton.knobs.nvidia.nvdisasm, "-c").splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.search(r"/\*\w{4,}\*/\s+(?:@\S+\s+)?([A-Z]\w*)", line):
            opcodes.append(instruction[1])
            target = re.search(r"\bBRA\b.*\((\.L\w+)\)", line)
            if target and target[1] in labels:  # A jump to a label above closes a loop.
                loops.append(Counter(opcodes[labels[target[1]] :]))
    return min((loop for loop in loops if loop["HMMA"] or loop["HGMMA"]), key=Counter.total)


def values_in_a_row_per_atomic(build):
    """How many neighbouring channels each thread holds where the kernel adds atomically."""
    ir = build.asm["ttgir"]
    layouts = set(re.findall(r"tt\.atomic_rmw fadd.*-> tensor<\w+, (#\w+)>", ir))
    sizes = (re.search(rf"{name} = .*sizePerThread = \[\d+, (\d+)\]", ir)[1] for name in layouts)
    return max(map(int, sizes), default=None)


def costs(build):
    usage = read_binary(build, triton.knobs.nvidia.cuobjdump, "-res-usage")
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    facts = dict(registers=registers, spilled=spilled, shared=build.metadata.shared)
    facts["atomic_run"] = values_in_a_row_per_atomic(build)
    if "mma" in build.asm["ptx"]:
        loop = inner_loop(build)
        # A warp group's instruction multiplies many 16 x 8 x 16 tiles for each of its warps.
        wide = re.search(r"wgmma\.mma_async\S*m64n(\d+)k16", build.asm["ptx"])
        tiles = loop["HGMMA"] * int(wide[1]) // 8 if wide else loop["HMMA"]
        facts["instructions_per_mma"] = round(loop.total() / tiles, 1)
    return facts


if __name__ == "__main__":
    for sm in map(int, sys.argv[1:]):
        for name, case in CASES.items():
            for kernel, build in builds(sm, case):
                print(json.dumps(dict(sm=sm, case=name, kernel=kernel, **costs(build))), flush=True)
