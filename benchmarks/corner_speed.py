"""Times soft-NMS beside mmcv's, our CornerNet beside stock's, and MatrixNets beside a plain loop.

python benchmarks/corner_speed.py [soft_nms] [cornernet] [matrixnet] [--batch-size 6]
"""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import timing  # first: it supplies mmcv's operators
from timing import DEVICE, GPU, Step

# isort: split
import mmcv.ops
import torch

from mmdet_points.cli.settings import Settings
from mmdet_points.ops import soft_nms

STOCK = "cornernet/cornernet_hourglass104_8xb6-210e-mstest_coco.py"
CORNERNET, MATRIXNET = "triplets_hg104_cornernet.py", "matrixnet_corners_r50.py"


def compare_soft_nms(_: int) -> None:
    timing.stock_config(STOCK)  # mmcv must be compiled
    timing.print_comparison_header("Gaussian soft-NMS, to the best 100", "mmcv")
    for count, classes in ((10_000, 1), (10_000, 80), (1_000, 1)):
        torch.manual_seed(0)
        corners = torch.rand(count, 2, device=DEVICE) * 800
        boxes = torch.cat([corners, corners + 8 + torch.rand_like(corners) * 200], 1)
        scores = torch.rand(count, device=DEVICE)
        labels = torch.randint(classes, (count,), device=DEVICE)
        theirs = partial(
            mmcv.ops.batched_nms, boxes, scores, labels, dict(type="soft_nms", method="gaussian")
        )
        ours = partial(soft_nms, boxes, scores, method="gaussian", labels=labels, max_count=100)
        timing.compare(f"{count} boxes of {classes} classes", iter([theirs]), iter([ours]), 5)


def compare_cornernet(count: int) -> None:
    timing.print_comparison_header("CornerNet HG-104")
    batch, image = (timing.random_batch(n, 511, 511) for n in (count, 1))
    steps = timing.stock_steps(STOCK, batch), timing.our_steps(CORNERNET, batch)
    timing.compare(f"Training step, {count} x 511 x 511", *steps)
    stock = timing.predictions(timing.stock_config(STOCK), image, is_stock=True)
    ours = timing.predictions(Settings(CORNERNET, ["model.test_cfg.flip=False"]).cfg, image)
    timing.compare("One image, with decoding", stock, ours)


def looped_steps(batch: dict[str, list[Any]]) -> Iterator[Step]:
    """The path that a CPU takes. The peer keeps our batched targets and losses."""
    with mock.patch("mmdet_points.models.networks.matrixnet.may_read", return_value=True):
        for precision in ("fp32", "auto") if GPU else ("fp32",):
            cfg = Settings(MATRIXNET, [f"model.precision={precision}"]).cfg
            yield timing.training_step(cfg, batch)[1]


def compare_matrixnet(count: int) -> None:
    if not GPU:
        return print("\nOn a CPU, MatrixNets loops over its layers as the peer does.")
    timing.print_comparison_header("MatrixNets R-50", "Eager loop")
    batch = timing.random_batch(count, 512, 512)
    timing.compare(
        f"Training step, {count} x 512 x 512",
        looped_steps(batch),
        timing.our_steps(MATRIXNET, batch),
    )


def main() -> None:
    parts = dict(
        soft_nms=compare_soft_nms, cornernet=compare_cornernet, matrixnet=compare_matrixnet
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--batch-size", type=int, default=6)
    arguments = parser.parse_args()
    timing.set_up()
    for part in arguments.parts:
        parts[part](arguments.batch_size)


if __name__ == "__main__":
    main()
