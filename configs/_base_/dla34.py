dla34 = dict(
    backbone=dict(
        type="DLATrunk", init_cfg=dict(type="Pretrained", checkpoint="hf://timm/dla34.in1k")
    ),
    neck=dict(type="DLAUpNeck", in_channels=[64, 128, 256, 512]),
)
