_base_ = [
    "_base_/centernet_3d.py",
    "_base_/dla34.py",
    "_base_/kitti.py",
    "_base_/adam_steps.py",
    "_base_/runtime.py",
]

model = dict(_base_.dla34)

recipe = dict(batch_size=16, lr=1.25e-4, epochs=70, num_classes=3)
train_cfg = dict(max_epochs=recipe["epochs"])
optim_wrapper = dict(optimizer=dict(lr=recipe["lr"]))
param_scheduler = dict(drops=[45 / 70, 60 / 70])
