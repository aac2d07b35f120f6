"""Times LSNet's training step, corner pooling and the preparation of landmarks.

    python benchmarks/lsnet_speed.py [DATA ...] [--batch-size 2] [--size 800 1344]

No stock LSNet exists. The peer is our own model, eager, on torchvision's deformable operator.
"""

import argparse
import math
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import timing
import torch
import torch.nn.functional as F
import torchvision
from timing import DEVICE, GPU, Step, milliseconds, print_header, print_row
from torch import Tensor

from mmdet_points.cli.settings import Settings
from mmdet_points.datasets import PointCocoDataset, find_split
from mmdet_points.models.grid import Grid, flatten_levels
from mmdet_points.models.layers import PyramidDCN
from mmdet_points.ops import corner_pool

CONFIG = "lsnet_bbox_r50_fpn.py"


def torchvision_pyramid(layer: PyramidDCN, table: Tensor, grid: Grid, points: Tensor) -> Tensor:
    """That operator ties the output's size to the input's, which padding and a stride undo."""
    levels = grid.as_levels(table)
    taps = torch.cartesian_prod(*[torch.arange(-1, 2, device=DEVICE)] * 2)[:, :, None, None]
    results = []
    for index, at in enumerate(grid.as_levels(grid.in_cells(points).flip(-1).flatten(1))):
        size = at.shape[2:]
        axes = (torch.arange(side, device=DEVICE) for side in size)
        cells = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        parts = []
        for source in (levels[other] for other in layer.sources_of(index, len(levels))):
            ratios = [theirs / own for theirs, own in zip(source.shape[2:], size, strict=True)]
            stride = math.ceil(max(ratios))
            below, right = (
                own * stride - theirs for theirs, own in zip(source.shape[2:], size, strict=True)
            )
            wanted = torch.stack([at[:, axis::2] * ratios[axis] for axis in (0, 1)], 2)
            offset = (wanted - cells * stride - taps).flatten(1, 2)
            padded = F.pad(source, (0, right, 0, below))
            parts.append(
                torchvision.ops.deform_conv2d(padded, offset, layer.weight, None, stride, 1)
            )
        results.append(torch.cat(parts, 1))
    return flatten_levels(results)


def peer_steps(batch: dict[str, list[Any]]) -> Iterator[Step]:
    with (
        mock.patch.object(PyramidDCN, "on_rows", torchvision_pyramid),
        mock.patch(
            "mmdet_points.models.layers.deform_conv.deform_conv2d", torchvision.ops.deform_conv2d
        ),
    ):
        for precision in ("fp32", "fp16") if GPU else ("fp32",):
            yield timing.training_step(
                Settings(CONFIG, [f"model.precision={precision}"]).cfg, batch
            )[1]


def compare_steps(count: int, height: int, width: int) -> None:
    batch = timing.random_batch(count, height, width)
    timing.print_comparison_header("LSNet R-50 training step", "On torchvision")
    timing.compare(
        f"{count} x {height} x {width}", peer_steps(batch), timing.our_steps(CONFIG, batch)
    )


def compare_pooling() -> None:
    x = torch.randn(6, 128, 128, 128, device=DEVICE, dtype=timing.DTYPES[-1])
    x = x.contiguous(memory_format=torch.channels_last).requires_grad_()

    def both_ways(function: Any, *arguments: Any) -> float:
        return milliseconds(lambda: torch.autograd.grad(function(x, *arguments), x, x), repeats=5)

    both_ways(corner_pool, "top")  # grows the heap, or the floor would pay for that
    floor = both_ways(torch.neg)
    print_header("Corner pooling, forward + backward", "ms", "Elementwise, ms", "Ratio")
    for direction in ("top", "left"):
        ours = both_ways(corner_pool, direction)
        print_row(direction, f"{ours:.3f}", f"{floor:.3f}", f"{ours / floor:.1f}x")


def time_landmarks(roots: list[str]) -> None:
    print_header("Extreme points and contours", "Once, ms an image", "Each epoch, ms an image")
    for root in roots:
        split, costs = find_split(root, "train"), []
        for tasks in ([], ["bbox", "segm"]):
            steps = Settings(CONFIG, []).cfg.train_dataloader.dataset.pipeline
            steps[1].type = "LoadLandmarks" if tasks else "LoadAnnotations"
            steps[2].scale = (64, 64)  # so that the pixels' share does not drown the difference
            files = dict(ann_file=str(split.annotations), data_prefix=dict(img=str(split.images)))
            start = time.perf_counter()
            dataset = PointCocoDataset(tasks=tasks, pipeline=steps, **files)
            once = 1000 * (time.perf_counter() - start)
            epoch = milliseconds(lambda d=dataset: [d[i] for i in range(len(d))], repeats=3)
            costs.append((once / len(dataset), epoch / len(dataset)))
        print_row(split.images.parent.name, *(f"{b - a:.2f}" for a, b in zip(*costs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="data sets with masks")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--size", nargs=2, type=int, default=[800, 1344], metavar=("H", "W"))
    arguments = parser.parse_args()
    timing.set_up()
    time_landmarks(arguments.data)
    compare_pooling()
    compare_steps(arguments.batch_size, *arguments.size)


if __name__ == "__main__":
    main()
