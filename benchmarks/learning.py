"""Trains a config with its default settings, and prints the time and the scores of each seed.

    python benchmarks/learning.py CONFIG DATA [--seeds 0 1 2] [--split val] [flags for train]

A 3D model also gets its median errors, over the labels that a detection overlaps by IoU 0.5.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from mmdet_points.datasets import find_split
from mmdet_points.datasets.kitti import read_objects, read_split
from mmdet_points.geometry.boxes import pairwise_iou
from mmdet_points.geometry.cameras import wrapped


def run(*arguments: object) -> None:
    command = [sys.executable, "-m", "mmdet_points", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def errors_in_3d(split_file: Path, results: Path) -> str:
    annotations = read_split(split_file)
    labels = annotations.objects
    labels = labels.select(np.isin(labels.types, annotations.default_classes()))
    found = read_objects(results / f"{image.id}.txt" for image in annotations.images)
    iou = pairwise_iou(torch.from_numpy(labels.boxes), torch.from_numpy(found.boxes)).numpy()
    iou *= (labels.frames[:, None] == found.frames) & (labels.types[:, None] == found.types)
    rows = np.flatnonzero((iou > 0.5).any(1))
    if not len(rows):
        return "none found"
    gaps = torch.from_numpy(found.cuboids[iou[rows].argmax(1)] - labels.cuboids[rows])
    depth, heading = gaps[:, 5].abs().median(), wrapped(gaps[:, 6]).abs().median().rad2deg()
    place = gaps[:, 3:6].norm(dim=1).median()
    return (
        f"{len(rows)} of {len(iou)} found, depth {depth:.2f} m, place {place:.2f} m, "
        f"heading {heading:.1f} degrees"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("data")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--split", default="val", help="the images to score")
    parser.add_argument("--eval", nargs="+", help="as for test")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    arguments, flags = parser.parse_known_args()
    split_file = find_split(arguments.data, arguments.split).annotations
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            work_dir = Path(arguments.keep or scratch, str(seed))
            common = ("--data", arguments.data, "--work-dir", work_dir)
            start = time.perf_counter()
            seeded = ("--cfg-options", f"randomness.seed={seed}")
            run("train", arguments.config, *common, *flags, *seeded)
            seconds = time.perf_counter() - start

            # The last weights, since best.pth was picked on the very images that are scored.
            last = (work_dir / "last_checkpoint").read_text()
            options = ["--split", arguments.split]
            options += ["--eval", *arguments.eval] if arguments.eval else []
            is_3d = "_3d" in arguments.config
            options += ["--out", work_dir / "results"] if is_3d else []
            run("test", arguments.config, last, *common, *options)
            metrics = json.loads((work_dir / "metrics.json").read_text())
            shown = ("mAP", "mAP_50", "FD")
            scores = [f"{name} {v:.3f}" for name, v in metrics.items() if name.endswith(shown)]
            scores += [errors_in_3d(split_file, work_dir / "results")] if is_3d else []
        print(f"{arguments.config}, seed {seed}: {seconds:.0f} s, {', '.join(scores)}", flush=True)


if __name__ == "__main__":
    main()
