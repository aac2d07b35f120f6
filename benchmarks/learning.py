"""Trains a config with its default settings, and prints the time and the scores of each seed.

    python -m benchmarks.learning CONFIG DATA [--seeds 0 1 2] [--split val] [flags for train]

A 3D model also gets its median errors, over the labels that a detection overlaps by IoU 0.5.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from mmdet_points.datasets import find_split
from mmdet_points.datasets.kitti import read_objects, read_split
from mmdet_points.geometry.boxes import pairwise_iou
from mmdet_points.geometry.cameras import wrapped


def run(*arguments: object) -> None:
    command = [sys.executable, "-m", "mmdet_points", *map(str, arguments)]
    log = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert not re.search("^WARNING: Not ", log, re.M), "a fast path failed"


def errors_in_3d(split_file: Path, results: Path) -> dict[str, float]:
    annotations = read_split(split_file)
    labels = annotations.objects
    labels = labels.select(np.isin(labels.types, annotations.default_classes()))
    found = read_objects(results / f"{image.id}.txt" for image in annotations.images)
    iou = pairwise_iou(torch.from_numpy(labels.boxes), torch.from_numpy(found.boxes)).numpy()
    iou *= (labels.frames[:, None] == found.frames) & (labels.types[:, None] == found.types)
    rows = np.flatnonzero((iou > 0.5).any(1))
    gaps = torch.from_numpy(found.cuboids[iou[rows].argmax(1)] - labels.cuboids[rows])
    depth, heading = gaps[:, 5].abs().median(), wrapped(gaps[:, 6]).abs().median().rad2deg()
    return dict(found=len(rows), labelled=len(iou), depth=float(depth), heading=float(heading))


def trained(
    config: str, data: Path, seed: int, work_dir: Path, split: str, flags: Sequence[str] = ()
) -> dict[str, float]:
    """The `seconds` of the whole `train` command, and the scores."""
    common = ("--data", data, "--work-dir", work_dir)
    start = time.perf_counter()
    run("train", config, *common, *flags, "--cfg-options", f"randomness.seed={seed}")
    seconds = time.perf_counter() - start

    # The last weights, since best.pth was picked on the very images that are scored.
    last, is_3d = (work_dir / "last_checkpoint").read_text(), "_3d" in config
    run("test", config, last, *common, "--split", split, *["--out", work_dir / "results"] * is_3d)
    scores = json.loads((work_dir / "metrics.json").read_text())
    if is_3d:
        scores = errors_in_3d(find_split(data, split).annotations, work_dir / "results")
    return dict(seconds=seconds, **scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--split", default="val", help="the images to score")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    given, flags = parser.parse_known_args()
    for seed in given.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            work_dir = Path(given.keep or scratch, str(seed))
            scores = trained(given.config, given.data, seed, work_dir, given.split, flags)
        shown = (name for name in scores if "/" not in name or name.endswith(("mAP", "mAP_50")))
        print(f"Seed {seed}:", ", ".join(f"{n} {scores[n]:.4g}" for n in shown), flush=True)


if __name__ == "__main__":
    main()
