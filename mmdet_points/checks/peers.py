"""MMDetection's own versions of our models. They need compiled mmcv."""

from collections.abc import Iterator

import torch
from mmengine.config import Config
from mmengine.hub import get_config

from .bench import Batch, Bench, Step

PEERS = dict(
    reppoints_r50_fpn="reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py",
    centernet_r18_dcn="centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py",
    triplets_hg104_cornernet="cornernet/cornernet_hourglass104_8xb6-210e-mstest_coco.py",
)


def config_of_peer(bench: Bench, name: str) -> Config:
    cfg = get_config(f"mmdet::{PEERS[name]}")
    if bench.is_gpu and name.startswith("reppoints"):  # its own assigner fails there
        cfg.model.train_cfg.init.assigner = dict(type="CenterBinAssigner")
    return cfg


def training_steps(bench: Bench, name: str, batch: Batch) -> Iterator[Step]:
    """One for each precision that it runs in."""
    for wrapper in ("OptimWrapper", "AmpOptimWrapper")[: 1 + bench.is_gpu]:
        cfg = config_of_peer(bench, name)
        cfg.optim_wrapper.type = wrapper
        yield bench.training_step(bench.built(cfg), cfg, batch)


def predictions(bench: Bench, name: str, batch: Batch) -> Iterator[Step]:
    model = bench.built(config_of_peer(bench, name)).eval()
    predict = torch.no_grad()(lambda: model.test_step(batch))
    yield predict
    if bench.is_gpu:
        yield torch.autocast("cuda")(predict)
