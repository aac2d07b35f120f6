"""Trains a config with its default settings, and prints the time and the scores of each seed.

python benchmarks/learning.py reppoints_tiny.py DATA [--seeds 0 1 2] [flags for train]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(*arguments: str) -> None:
    command = [sys.executable, "-m", "mmdet_points", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("data")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments, flags = parser.parse_known_args()
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as work_dir:
            common = ("--data", arguments.data, "--work-dir", work_dir)
            seeded = ("--cfg-options", f"randomness.seed={seed}")
            start = time.perf_counter()
            run("train", arguments.config, *common, *flags, *seeded)
            seconds = time.perf_counter() - start
            # The last weights, since best.pth was picked on the very images that are scored.
            last = Path(work_dir, "last_checkpoint").read_text()
            run("test", arguments.config, last, *common)
            metrics = json.loads(Path(work_dir, "metrics.json").read_text())
        scores = (f"{k} {v:.3f}" for k, v in metrics.items() if k.endswith(("mAP", "mAP_50")))
        print(f"{arguments.config}, seed {seed}: {seconds:.0f} s, {', '.join(scores)}", flush=True)


if __name__ == "__main__":
    main()
