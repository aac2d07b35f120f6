_base_ = ["_base_/lsnet_tiny.py", "_base_/coco_skeleton.py"]

tasks = ["bbox", "keypoints"]
model = dict(
    bbox_head=dict(
        tasks=tasks,
        classify_at="keypoints",
        skeleton=_base_.coco_skeleton,
        with_extreme=False,
        loss_cls=dict(loss_weight=1.0),
        task_weights=dict(bbox=0.5, keypoints=4.0),
    )
)

# Whole, smaller images: a crop would often cut the only animal in two.
scale = (256, 192)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.tasks = tasks
train_dataloader.dataset.pipeline[2:4] = [
    dict(type="RandomResize", scale=scale, ratio_range=(0.85, 1.125), keep_ratio=True)
]
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].scale = scale
test_dataloader = val_dataloader
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].scales = [(224, 168), scale, (288, 216)]
val_evaluator = test_evaluator = dict(predicted=tasks)
