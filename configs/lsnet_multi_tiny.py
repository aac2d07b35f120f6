_base_ = ["_base_/lsnet_tiny.py", "_base_/coco_skeleton.py"]

tasks = ["bbox", "segm", "keypoints"]
model = dict(bbox_head=dict(tasks=tasks, skeleton=_base_.coco_skeleton))
train_dataloader = dict(dataset=dict(tasks=tasks))
val_evaluator = test_evaluator = dict(predicted=tasks)
