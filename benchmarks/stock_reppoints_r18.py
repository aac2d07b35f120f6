# Stock's model with the recipe of reppoints_r18_fpn.py, to time both with `benchmarks.learning`.
_base_ = "mmdet::reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py"

model = dict(
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    neck=dict(in_channels=[64, 128, 256, 512]),
    train_cfg=dict(init=dict(assigner=dict(_delete_=True, type="CenterBinAssigner"))),
)
train_dataloader = _base_.train_dataloader
train_dataloader.update(batch_size=8, num_workers=8)
train_dataloader.dataset.pipeline[2].scale = (640, 480)
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].scale = (640, 480)
test_dataloader = val_dataloader

train_cfg = dict(max_epochs=24, val_interval=5)
default_hooks = dict(checkpoint=dict(interval=5))
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=3e-4, weight_decay=0.05),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", T_max=24, convert_to_iter_based=True),
]
