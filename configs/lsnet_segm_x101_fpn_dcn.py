_base_ = ["lsnet_segm_r50_fpn.py", "_base_/large_backbones.py"]

model = dict(backbone=_base_.x101_dcn)
recipe = dict(epochs=30)
train_cfg = dict(max_epochs=recipe["epochs"])
param_scheduler = dict(drops=[28 / 30, 30 / 30])
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].update(type="RandomResize", scale=[(1333, 480), (1333, 960)])
