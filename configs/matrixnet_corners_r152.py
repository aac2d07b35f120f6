_base_ = "matrixnet_corners_r50.py"

model = dict(backbone=dict(depth=152, init_cfg=dict(checkpoint="hf://timm/resnet152.tv_in1k")))
