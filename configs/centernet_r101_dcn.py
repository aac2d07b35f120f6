_base_ = "centernet_r18_dcn.py"

recipe = dict(batch_size=96, lr=3.75e-4)
optim_wrapper = dict(optimizer=dict(lr=recipe["lr"]))
model = dict(
    backbone=dict(depth=101, init_cfg=dict(checkpoint="hf://timm/resnet101.tv_in1k")),
    neck=dict(in_channels=2048),
)
