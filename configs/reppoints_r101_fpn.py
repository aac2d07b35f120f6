_base_ = "reppoints_r50_fpn_2x.py"

model = dict(backbone=dict(depth=101, init_cfg=dict(checkpoint="hf://timm/resnet101.tv_in1k")))
