# Boxes from four extreme points: ResNet-50, 12 epochs. The other LSNet configs start from this.
_base_ = ["_base_/lsnet.py", "_base_/coco.py", "_base_/sgd_1x.py", "_base_/runtime.py"]

param_scheduler = dict(warmup_start=0.001)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.tasks = ["bbox"]
train_dataloader.dataset.pipeline[1] = dict(type="LoadLandmarks")

tta_model = dict(voting=dict(iou_threshold=0.66, min_score=0.05, max_per_img=1000))
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].update(
    scales=[
        (3000, side) for side in (400, 500, 600, 640, 700, 900, 1000, 1100, 1200, 1300, 1400, 1800)
    ],
    size_ranges=[
        *2 * [(96, None)],
        *3 * [(64, None)],
        *2 * [(0, None)],
        *2 * [(0, 256)],
        *2 * [(0, 192)],
        (0, 96),
    ],
)
