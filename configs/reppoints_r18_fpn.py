# For small data sets on a GPU: ResNet-18 at 640 x 480.
_base_ = ["_base_/reppoints.py", "_base_/coco.py", "_base_/adamw_cosine.py", "_base_/runtime.py"]

model = dict(
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    neck=dict(in_channels=[64, 128, 256, 512]),
)

train_dataloader = _base_.train_dataloader
train_dataloader.batch_size = 8
train_dataloader.dataset.pipeline[2].scale = (640, 480)
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].scale = (640, 480)
test_dataloader = val_dataloader
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].scales = [(480, 360), (640, 480), (800, 600)]
