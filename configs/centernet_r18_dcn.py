_base_ = [
    "_base_/centernet.py",
    "_base_/coco_crops.py",
    "_base_/adam_steps.py",
    "_base_/runtime.py",
]

recipe = dict(batch_size=114)
model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        out_indices=[3],
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    neck=dict(type="UpConvNeck", in_channels=512),
    bbox_head=dict(feat_channels=64, small_start=True),
)
