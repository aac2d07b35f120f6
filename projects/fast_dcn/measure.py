"""Times a training step of the config, on mmcv's layer and on ours."""

import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

import timing
from mmengine.config import Config


def steps(layer: str, batch: dict[str, list]) -> Iterator[timing.Step]:
    cfg = Config.fromfile(Path(__file__).with_name("retinanet_r50_fast_dcn.py"))
    cfg.model.backbone.dcn.type = layer
    yield timing.training_step(cfg, batch)[1]


if __name__ == "__main__":
    timing.set_up()
    timing.stock_config("retinanet/retinanet_r50_fpn_1x_coco.py")  # mmcv must be compiled
    size = (2, 800, 1344) if timing.GPU else (1, 480, 640)
    batch = timing.random_batch(*size)
    timing.print_comparison_header("RetinaNet R-50 DCNv2 training step", "mmcv")
    timing.compare(" x ".join(map(str, size)), steps("DCNv2", batch), steps("FastDCNv2", batch))
