_base_ = "lsnet_bbox_r50_fpn.py"

recipe = dict(epochs=24)
train_cfg = dict(max_epochs=recipe["epochs"])
param_scheduler = dict(drops=[16 / 24, 22 / 24])
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].update(type="RandomResize", scale=[(1333, 480), (1333, 960)])
