"""Times a training step of the config, on mmcv's layer and on ours."""

import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

from benchmarks import timing

# isort: split
from mmengine.config import Config


def steps(layer: str, batch: timing.Batch) -> Iterator[timing.Step]:
    cfg = Config.fromfile(Path(__file__).with_name("retinanet_r50_fast_dcn.py"))
    cfg.model.backbone.dcn.type = layer
    yield timing.training_step(timing.built(cfg), cfg, batch)


if __name__ == "__main__":
    timing.set_up()
    timing.require_compiled_mmcv()
    batch = timing.random_batch(*((2, 800, 1344) if timing.GPU else (1, 480, 640)))
    for layer in ("DCNv2", "FastDCNv2"):
        print(layer, timing.fastest(steps(layer, batch)))
