_base_ = "reppoints_r101_fpn_dcn.py"

model = dict(
    backbone=dict(
        type="ResNeXt",
        groups=32,
        base_width=4,
        init_cfg=dict(checkpoint="hf://timm/resnext101_32x4d.gluon_in1k"),
    )
)
