"""A GPU's fast path, acted out on a CPU. Pass `OPTIONS` to `train` after --cfg-options.

The step is traced as one graph, on padded shapes and object slots, and batches are packed. With
`--precision bf16`, products round as on tensor cores. Triton and CUDA graphs play no part.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor

from mmdet_points.engine import CompileHook
from mmdet_points.engine.buckets import ShapeBuckets
from mmdet_points.engine.fast_step import Compilation
from mmdet_points.models.detectors import PointDetector

OPTIONS = (
    "custom_hooks.0.type=benchmarks.rehearsal.RehearsalHook",
    "train_dataloader.collate_fn.type=packed_collate",
)


@HOOKS.register_module()
class RehearsalHook(CompileHook):
    def before_run(self, runner: Runner) -> None:
        if runner.cfg.model.get("precision") == "bf16":
            F.conv2d, F.conv_transpose2d, F.linear = map(
                _on_tensor_cores, (F.conv2d, F.conv_transpose2d, F.linear)
            )

    def obstacle(self, detector: PointDetector) -> None:
        return None

    def compilation(self, runner: Runner, detector: PointDetector) -> Compilation:
        buckets = ShapeBuckets(runner.max_iters - runner.iter, payback_steps=0)
        return Compilation(detector, buckets, backend="aot_eager", fullgraph=True)


def _on_tensor_cores(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Inputs and result in bf16, and sums in float32. A CPU's own bf16 is too slow to train in."""

    def rounded(*arguments: Any) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return product(*arguments)
        with torch.autocast("cpu", enabled=False):
            widened = [a.bfloat16().float() if isinstance(a, Tensor) else a for a in arguments]
            return product(*widened).bfloat16()

    return rounded
