# A slim network with one map of stride 4.
_base_ = "slim.py"

slim_trunk = dict(
    backbone=dict(_base_.slim_resnet, type="ResNet"),
    neck=dict(type="DLAUpNeck", in_channels=[16, 32, 64, 128], deformable=False),
)
recipe = dict(lr=4e-3)
optim_wrapper = dict(optimizer=dict(lr=recipe["lr"]))
