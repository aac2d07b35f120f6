# From scratch. The authors start from ExtremeNet's weights.
_base_ = [
    "_base_/centernet.py",
    "_base_/coco_crops.py",
    "_base_/adam_steps.py",
    "_base_/runtime.py",
]

model = dict(
    data_preprocessor=dict(pad_size_divisor=128),
    backbone=dict(type="StackedHourglass", num_stacks=2),
    bbox_head=dict(in_channels=256, num_stacks=2),
)

recipe = dict(batch_size=24, lr=2.5e-4, epochs=50)
train_cfg = dict(max_epochs=recipe["epochs"])
optim_wrapper = dict(optimizer=dict(lr=recipe["lr"]))
param_scheduler = dict(drops=[40 / 50])
train_dataloader = dict(batch_size=6)
