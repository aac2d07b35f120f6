_base_ = ["_base_/lsnet_tiny_256.py", "_base_/coco_skeleton.py"]

tasks = ["bbox", "segm", "keypoints"]
model = dict(bbox_head=dict(tasks=tasks, skeleton=_base_.coco_skeleton))
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.tasks = tasks
train_dataloader.dataset.pipeline[3].crop_size = (160, 192)
val_evaluator = test_evaluator = dict(predicted=tasks)
