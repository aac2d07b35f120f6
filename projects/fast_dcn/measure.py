"""Times a training step of the config, on mmcv's layer and on ours."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

from benchmarks.timing import BENCH, require_compiled_mmcv, set_up
from mmdet_points.checks.bench import Cost

# isort: split
from mmengine.config import Config


def cost(layer: str) -> Cost:
    cfg = Config.fromfile(Path(__file__).with_name("retinanet_r50_fast_dcn.py"))
    cfg.model.backbone.dcn.type = layer
    batch = BENCH.random_batch(*((2, 800, 1344) if BENCH.is_gpu else (1, 480, 640)))
    return BENCH.cost(BENCH.training_step(BENCH.built(cfg), cfg, batch))


if __name__ == "__main__":
    set_up()
    require_compiled_mmcv()
    for layer in ("DCNv2", "FastDCNv2"):
        print(layer, cost(layer))
