# Multi-scale training: the short side is drawn from 480 to 960.
_base_ = "reppoints_x101_fpn_dcn.py"

train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].update(type="RandomResize", scale=[(1333, 480), (1333, 960)])
