"""Times our deformable convolution and RepPoints beside stock's, and prints Markdown tables.

    python benchmarks/speed.py [operator] [step] [--batch-sizes 2 8] [--size 800 1344]

Stock needs compiled mmcv to be itself; without it, only torchvision's operator is a peer.
"""

import argparse
from collections.abc import Callable

import timing  # first: it supplies mmcv's operators
from timing import DEVICE, DTYPES, GPU, milliseconds, print_header, print_row

# isort: split
import mmcv.ops
import torch
import torchvision

from mmdet_points.ops import deform_conv2d
from mmdet_points.stack import mmcv_ext

STOCK = "reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py"
OPERATOR_SHAPES = (
    [(2, 256, 100, 168), (8, 256, 100, 168), (16, 64, 128, 128)]
    if GPU
    else [(1, 256, 50, 84), (2, 64, 64, 64), (2, 256, 100, 168), (1, 512, 13, 21)]
)


def operator_time(operator: Callable[..., torch.Tensor], shape: tuple[int, ...]) -> float:
    batch, channels, height, width = shape
    layout = torch.channels_last if operator is deform_conv2d else torch.contiguous_format

    def time_in(dtype: torch.dtype) -> float:
        torch.manual_seed(0)
        input, offset, weight, grad = (
            (torch.randn(size, device=DEVICE) * scale).to(dtype, memory_format=layout)
            for size, scale in (
                (shape, 1),
                ((batch, 18, height, width), 3),
                ((channels, channels, 3, 3), 0.01),
                (shape, 1),
            )
        )
        leaves = [tensor.requires_grad_() for tensor in (input, offset, weight)]
        return milliseconds(
            lambda: torch.autograd.grad(operator(*leaves, padding=1), leaves, grad), repeats=3
        )

    return min(map(time_in, DTYPES))


def mmcv_operator(*tensors: torch.Tensor, padding: int) -> torch.Tensor:
    return mmcv.ops.deform_conv2d(*tensors, 1, padding)


def compare_operators() -> None:
    peers = dict(torchvision=torchvision.ops.deform_conv2d)
    if mmcv_ext.is_compiled():
        peers["mmcv"] = mmcv_operator
    print_header("3x3, forward + backward", *(f"{name}, ms" for name in (*peers, "ours")), "Gain")
    for shape in OPERATOR_SHAPES:
        *theirs, ours = (operator_time(op, shape) for op in (*peers.values(), deform_conv2d))
        times = (f"{value:.{2 if GPU else 0}f}" for value in (*theirs, ours))
        print_row(" x ".join(map(str, shape)), *times, f"{min(theirs) / ours:.1f}x")


def compare_steps(batch_sizes: list[int], height: int, width: int) -> None:
    timing.print_comparison_header("RepPoints R-50 training step")
    for count in batch_sizes:
        batch = timing.random_batch(count, height, width)
        steps = timing.stock_steps(STOCK, batch), timing.our_steps("reppoints_r50_fpn.py", batch)
        timing.compare(f"{count} x {height} x {width}", *steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["operator", "step"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[2, 8])
    parser.add_argument("--size", nargs=2, type=int, default=[800, 1344], metavar=("H", "W"))
    arguments = parser.parse_args()

    timing.set_up()
    if "operator" in arguments.parts:
        compare_operators()
    if "step" in arguments.parts:
        compare_steps(arguments.batch_sizes, *arguments.size)


if __name__ == "__main__":
    main()
