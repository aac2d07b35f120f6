# The authors start it from the obj-box model: --cfg-options load_from=FILE.
_base_ = ["lsnet_pose_r50_fpn_kps_box.py", "_base_/large_backbones.py"]

model = dict(backbone=_base_.x101_dcn)
recipe = dict(epochs=24)
train_cfg = dict(max_epochs=recipe["epochs"])
param_scheduler = dict(drops=[12 / 24, 20 / 24])
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].update(type="RandomResize", scale=[(1333, 480), (1333, 960)])
