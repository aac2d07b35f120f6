# Multi-scale training: the short side is drawn from 400 to 1400.
_base_ = "reppoints_r101_fpn.py"

train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].update(type="RandomResize", scale=[(1600, 400), (1600, 1400)])
