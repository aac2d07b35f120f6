# Beyond the paper: boxes, masks and poses from one model.
_base_ = ["lsnet_bbox_r50_fpn.py", "_base_/coco_skeleton.py"]

tasks = ["bbox", "segm", "keypoints"]
model = dict(bbox_head=dict(tasks=tasks, skeleton=_base_.coco_skeleton))

train_dataloader = dict(
    dataset=dict(tasks=tasks, keypoint_file="annotations/person_keypoints_train2017.json")
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        keypoint_file="annotations/person_keypoints_val2017.json",
        metainfo=dict(skeleton=_base_.coco_skeleton),
    )
)
val_evaluator = test_evaluator = dict(
    predicted=tasks, keypoint_file="data/coco/annotations/person_keypoints_val2017.json"
)
