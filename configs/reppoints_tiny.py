# A slim RepPoints that learns from scratch on a laptop's CPU in minutes.
_base_ = ["_base_/reppoints.py", "_base_/tiny.py"]

width = 48
norm_cfg = dict(type="GN", num_groups=8)
model = dict(
    backbone=_base_.slim_resnet,
    neck=dict(in_channels=[16, 32, 64, 128], out_channels=width, num_outs=4, norm_cfg=norm_cfg),
    bbox_head=dict(
        in_channels=width,
        feat_channels=width,
        point_feat_channels=width,
        stacked_convs=1,
        point_strides=[8, 16, 32, 64],
        norm_cfg=norm_cfg,
        loss_cls=dict(loss_weight=3.0),  # from scratch, classes are slower to learn than boxes
    ),
)
