# Poses, assigned by the annotated box ("obj-box").
_base_ = ["lsnet_bbox_r50_fpn.py", "_base_/coco_skeleton.py"]

tasks = ["bbox", "keypoints"]
recipe = dict(batch_size=48, num_classes=1, keypoint_min_area=1024)
model = dict(
    bbox_head=dict(
        tasks=tasks,
        classify_at="keypoints",
        num_classes=recipe["num_classes"],
        skeleton=_base_.coco_skeleton,
        with_extreme=False,
        task_weights=dict(bbox=0.1),
    ),
    test_cfg=dict(nms_pre=100, max_per_img=20),
)

train_dataloader = dict(batch_size=6, dataset=dict(_base_.coco_poses.train, tasks=tasks))
val_dataloader = test_dataloader = dict(dataset=_base_.coco_poses.val)
val_evaluator = test_evaluator = dict(
    _base_.coco_poses.evaluator, keypoint_min_area=recipe["keypoint_min_area"]
)
