_base_ = "../../configs/centernet_tiny.py"
custom_imports = dict(imports=["mmdet_points", "projects.extreme_center.head"])

model = dict(
    bbox_head=dict(_delete_=True, type="ExtremeCenterHead", num_classes=80, in_channels=16)
)

# The task "bbox" prepares extreme points from the masks, or from the boxes of objects that have
# none.
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.tasks = ["bbox"]
train_dataloader.dataset.pipeline[1] = dict(type="LoadLandmarks")
tta_model = dict(test_cfg=dict(flip=False))
