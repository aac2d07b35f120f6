_base_ = ["lsnet_pose_r50_fpn.py", "_base_/large_backbones.py"]

model = dict(backbone=_base_.x101_dcn)
recipe = dict(epochs=60)
train_cfg = dict(max_epochs=recipe["epochs"])
param_scheduler = dict(drops=[54 / 60, 56 / 60])
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].update(type="RandomResize", scale=[(1333, 480), (1333, 960)])
