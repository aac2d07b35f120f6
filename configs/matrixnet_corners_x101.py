# The authors name no width for their ResNeXt-101; this is torchvision's 32x8d.
_base_ = "matrixnet_corners_r50.py"

model = dict(
    backbone=dict(
        type="ResNeXt",
        depth=101,
        groups=32,
        base_width=8,
        init_cfg=dict(checkpoint="hf://timm/resnext101_32x8d.tv_in1k"),
    )
)
