"""Trains the models of docs/models.md, and writes their scores into it.

    python -m benchmarks.models FOLDER [CONFIG ...]

FOLDER holds the page's data sets, as bccd, nuclei, mouse-keypoints and kitti-mini.
"""

import argparse
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmdet_points.datasets.synthetic_3d import write_scenes

from . import rehearsal
from .learning import trained
from .pages import DOCS, Row, line, update_row
from .timing import GPU

PAGE = DOCS / "models.md"
FOLDERS = dict(BCCD="bccd", Nuclei="nuclei", Mouse="mouse-keypoints", KITTI="kitti-mini")


class Run(NamedTuple):
    config: str
    data: str
    task: str = "bbox"
    seeds: int = 1


RUNS = [
    Run("reppoints_tiny", "BCCD"),
    *[Run("reppoints_r18_fpn", "BCCD", seeds=3)] * GPU,
    Run("lsnet_bbox_tiny", "BCCD", seeds=2),
    Run("lsnet_segm_tiny", "Nuclei", "segm"),
    Run("lsnet_pose_tiny", "Mouse", "keypoints"),
    Run("centernet_tiny", "BCCD", seeds=3),
    Run("centernet_tiny_giou", "BCCD"),
    Run("centernet_pose_tiny", "Mouse", "keypoints", seeds=3),
    Run("triplets_tiny", "BCCD"),
    Run("matrixnet_corners_tiny", "BCCD"),
    Run("matrixnet_centers_tiny", "BCCD"),
    Run("centernet_3d_tiny", "KITTI", "3d", seeds=3),
    Run("centernet_3d_tiny_projected", "KITTI", "3d"),
    Run("centernet_3d_tiny", "Streets", "3d"),
    Run("centernet_3d_tiny_projected", "Streets", "3d"),
]
ON_THE_OTHER_PATH = ("reppoints_r18_fpn", "lsnet_bbox_tiny", "centernet_tiny")
"""These are trained a second time: on a GPU eagerly in fp32, and on a CPU as a GPU would."""
# A GPU compiles however short the run is, and every kind of CPU gives comparable rows.
_USUAL_PATH = (
    ("--cfg-options", "custom_hooks.0.payback_steps=0") if GPU else ("--precision", "fp32")
)
_OTHER_PATH = (
    ("--precision", "fp32", "--no-compile")
    if GPU
    else ("--precision", "bf16", "--cfg-options", *rehearsal.OPTIONS)
)


def _measured(run: Run, folder: Path, flags: Sequence[str] = _USUAL_PATH) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        data = folder / FOLDERS[run.data] if run.data in FOLDERS else Path(scratch, "streets")
        if run.data not in FOLDERS:
            write_scenes(data)
        split = "train" if run.data == "KITTI" else "val"  # ten frames teach nothing of others
        seeds = [
            trained(run.config, data, seed, Path(scratch, str(seed)), split, flags)
            for seed in range(run.seeds)
        ]

    def listed(name: str, digits: int) -> str:
        return ", ".join(f"{scores[name]:.{digits}f}" for scores in seeds)

    names = f"`{run.config}`", run.data, f"{seeds[0]['seconds']:.0f}"
    if run.task == "3d":
        found = f"{listed('found', 0)} of {seeds[0]['labelled']}"
        return *names, found, listed("depth", 2), listed("heading", 1)
    return *names, run.task, listed(f"coco/{run.task}_mAP", 3), listed(f"coco/{run.task}_mAP_50", 3)


def _record(table: str, row: Row) -> None:
    print(line(row), flush=True)
    update_row(PAGE, table, row, keys=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("configs", nargs="*", metavar="config", help="default: all")
    arguments = parser.parse_args()
    if not GPU:
        os.environ["OMP_NUM_THREADS"] = "1"
    for run in RUNS:
        if run.config in (arguments.configs or [run.config]):
            _record("in_3d" if run.task == "3d" else "trained", _measured(run, arguments.folder))
            if run.config in ON_THE_OTHER_PATH:
                config, data, _, _, *scores = _measured(run, arguments.folder, _OTHER_PATH)
                _record("other_path", (config, data, *scores))


if __name__ == "__main__":
    main()
