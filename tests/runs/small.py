"""Runs that take a moment."""

from pathlib import Path

import torch

from mmdet_points import train
from mmdet_points.engine.checkpoint_format import read_checkpoint

TINY = "centernet_tiny"
SEEDED = {"randomness.seed": 0}
REPEATABLE = dict(device="cpu", precision="fp32", cfg_options=SEEDED)
RETINANET = """
_base_ = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"
model = dict(
    backbone=dict(init_cfg=None, base_channels=4),
    neck=dict(in_channels=[4, 8, 16, 32], out_channels=8),
    bbox_head=dict(in_channels=8, feat_channels=8, stacked_convs=1),
    test_cfg=dict(score_thr=0.0, nms_pre=50),
)
train_dataloader = dict(num_workers=0, persistent_workers=False)
val_dataloader = test_dataloader = train_dataloader
_base_.train_dataloader.dataset.pipeline[2].scale = (64, 64)
_base_.val_dataloader.dataset.pipeline[1].scale = (64, 64)
_base_.test_dataloader.dataset.pipeline[1].scale = (64, 64)
"""


def train_briefly(data, work_dir, config=TINY, **keywords):
    keywords = dict(REPEATABLE, epochs=1) | keywords
    return train(config=config, data=data, work_dir=work_dir, **keywords)


def own_config(text, base=TINY, name="own.py"):
    """A user's file in the current folder, which builds on a shipped config."""
    Path(name).write_text(f'_base_ = "mmdet_points::{base}.py"\n{text}\n')
    return Path(name).absolute()


def edit_checkpoint(path, edit):
    content = torch.load(path, weights_only=True)
    edit(content)
    torch.save(content, path)


def assert_same_weights(first, second):
    weights = (read_checkpoint(path)["state_dict"] for path in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def log_of(work_dir):
    return max(Path(work_dir).glob("*/*.log")).read_text()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
