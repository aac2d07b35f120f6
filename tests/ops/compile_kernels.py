"""Compiles the kernels for real GPUs, which takes no GPU. Run outside Triton's interpreter."""

import itertools
import json

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from mmdet_points.ops import (
    bumps_kernels,
    bumps_triton,
    deform_kernels,
    deform_triton,
    pooling_kernels,
    pooling_triton,
    soft_nms_kernels,
    soft_nms_triton,
)

NAMES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
SINGLE = ("positions", "mask", "table_grad", "positions_grad", "mask_grad")


def compile_kernel(kernel, settings, dtype, masked, capability):
    options = {name: settings.pop(name) for name in ("num_warps", "num_stages") if name in settings}
    constants = settings if masked else dict(settings, mask=None)
    types = dict.fromkeys(SINGLE, "*fp32") | dict(maps="*i32", records="*i8")
    types |= dict.fromkeys(("outputs", "samples", "lanes", "length", "inner"), "i32")
    types |= dict.fromkeys(("plane", "count", "picks"), "i32") | dict(kept="*i64")
    types |= dict.fromkeys(("bumps", "height", "width", "channels"), "i32") | dict(squares="*i32")
    types |= dict.fromkeys(("threshold", "sigma", "min_score"), "fp32")
    types |= dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, f"*{NAMES[dtype]}") for name in kernel.arg_names}
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, (name, kind) in enumerate(signature.items())
        if kind.startswith("*") or name in ("lanes", "inner")
    }
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def compile_all():
    layers = [(dtype, 256, 1, dtype == torch.float16) for dtype in NAMES]
    layers.append((torch.bfloat16, 256, 32, False))  # ResNeXt
    for capability, (dtype, channels, groups, masked) in itertools.product((80, 90), layers):
        table, positions = torch.empty(1, channels, dtype=dtype), torch.empty(1, 9, 1, 2)
        weight = torch.empty(channels, 9, channels // groups)
        for kernel, settings in (
            (deform_kernels.forward, deform_triton.forward_settings(table, positions, weight)),
            (deform_kernels.backward, deform_triton.backward_settings(table, positions)),
        ):
            yield kernel, dtype, compile_kernel(kernel, settings, dtype, masked, capability)
    for capability, kernel in itertools.product(
        (80, 90), (pooling_kernels.forward, pooling_kernels.backward)
    ):
        settings = dict(pooling_triton.SETTINGS, REVERSE=capability == 80)
        yield (
            kernel,
            torch.bfloat16,
            compile_kernel(kernel, settings, torch.bfloat16, True, capability),
        )
    for capability, method in itertools.product((80, 90), (1, 2)):
        kernel, settings = soft_nms_kernels.pick, dict(soft_nms_triton.SETTINGS, METHOD=method)
        yield (
            kernel,
            torch.float32,
            compile_kernel(kernel, settings, torch.float32, True, capability),
        )
    for capability in (80, 90):
        kernel, settings = bumps_kernels.draw, dict(bumps_triton.SETTINGS)
        yield (
            kernel,
            torch.float32,
            compile_kernel(kernel, settings, torch.float32, True, capability),
        )


if __name__ == "__main__":
    for kernel, dtype, compiled in compile_all():
        facts = dict(
            kernel=f"{kernel.__module__}.{kernel.__name__}",
            dtype=NAMES[dtype],
            shared=compiled.metadata.shared,
        )
        print(json.dumps(dict(facts, tensor_cores="mma" in compiled.asm["ptx"])))
