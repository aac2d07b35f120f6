# A slim LSNet that learns from scratch on a laptop's CPU: plain towers, and one pyramid source.
_base_ = ["lsnet.py", "tiny.py"]

width = 32
norm_cfg = dict(type="GN", num_groups=8)
model = dict(
    backbone=_base_.slim_resnet,
    neck=dict(in_channels=[16, 32, 64, 128], out_channels=width, num_outs=3, norm_cfg=norm_cfg),
    bbox_head=dict(
        in_channels=width,
        feat_channels=width,
        stacked_convs=1,
        conv_module_type="norm",
        pyramid_sources=1,
        point_strides=[8, 16, 32],
        norm_cfg=norm_cfg,
        loss_cls=dict(loss_weight=3.0),  # from scratch, classes are slower to learn than shapes
    ),
)
recipe = dict(lr=4e-3, min_images_seen=8000)
optim_wrapper = dict(optimizer=dict(lr=recipe["lr"]))
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[1] = dict(type="LoadLandmarks")
tta_model = dict(voting=dict(max_per_img=100))
