# Poses, assigned by the bounds of the labelled keypoints ("kps-box"). There is no box branch.
_base_ = "lsnet_pose_r50_fpn.py"

model = dict(bbox_head=dict(tasks=["keypoints"]))
train_dataloader = dict(dataset=dict(tasks=["keypoints"]))
val_evaluator = test_evaluator = dict(predicted=["keypoints"])
