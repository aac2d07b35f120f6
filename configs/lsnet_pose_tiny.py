_base_ = ["_base_/lsnet_tiny_256.py", "_base_/coco_skeleton.py"]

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

recipe = dict(min_images_seen=10000)

train_dataloader = _base_.train_dataloader
train_dataloader.dataset.tasks = tasks
# A light crop, as there is often one animal. Seen from above, it may head any way.
train_dataloader.dataset.pipeline[3].crop_size = (256, 192)
train_dataloader.dataset.pipeline[4].update(
    prob=0.75, direction=["horizontal", "vertical", "diagonal"]
)
val_evaluator = test_evaluator = dict(predicted=tasks)
