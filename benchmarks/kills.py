"""Kills a training run at random moments. Each must resume, and end with the weights of a run that
was left alone.

    python -m benchmarks.kills [KILLS]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from mmdet_points.datasets.synthetic import write_dataset
from mmdet_points.engine.checkpoint_format import read_checkpoint

EPOCHS = 6


def start(data: Path, work_dir: Path) -> subprocess.Popen[bytes]:
    """Returns once the run has begun to write."""
    flags = ("--data", data, "--work-dir", work_dir, "--epochs", EPOCHS, "--resume")
    command = (
        "-m",
        "mmdet_points",
        "train",
        "centernet_tiny",
        *flags,
        "--cfg-options",
        "randomness.seed=0",
    )
    process = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    while not work_dir.exists() and process.poll() is None:
        time.sleep(0.01)
    return process


def results(work_dir: Path) -> tuple[dict[str, torch.Tensor], float]:
    weights = read_checkpoint(work_dir / f"epoch_{EPOCHS}.pth")["state_dict"]
    return weights, read_checkpoint(work_dir / "best.pth")["meta"]["score"]


def main() -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        data, whole = Path(scratch, "data"), Path(scratch, "whole")
        write_dataset(data, train=8, val=2)
        process, begin = start(data, whole), time.perf_counter()
        assert process.wait() == 0
        length, (weights, score) = time.perf_counter() - begin, results(whole)
        kills, wanted = 0, int(sys.argv[1]) if sys.argv[1:] else 20
        while kills < wanted:
            work_dir = Path(tempfile.mkdtemp(dir=scratch), "run")
            process = start(data, work_dir)
            time.sleep(rng.uniform(0, 0.8 * length))
            while kills % 4 == 0 and process.poll() is None and not any(work_dir.glob("*.partial")):
                pass  # a quarter of the kills wait for a file to be half written
            process.kill()
            if process.wait() == 0:
                continue  # it had finished
            kills += 1
            left = sorted(path.name for path in work_dir.glob("*.p[ta]*"))
            assert start(data, work_dir).wait() == 0
            resumed, best = results(work_dir)
            is_same = all(values.equal(resumed[name]) for name, values in weights.items())
            print(f"same weights: {is_same}; same best: {best == score}; left:", *left, flush=True)


if __name__ == "__main__":
    main()
