_base_ = ["centernet_tiny.py", "_base_/coco_skeleton.py"]

# From scratch, the joints' errors, in cells, would drown the heatmaps' for half of the run.
pose = dict(
    _base_.pose_branch, skeleton=_base_.coco_skeleton, loss_joints=dict(_base_.l1, loss_weight=0.25)
)
model = dict(bbox_head=dict(branches=dict(pose=pose)))
recipe = dict(min_images_seen=14000)

train_dataloader = _base_.train_dataloader
train_dataloader.dataset.tasks = ["keypoints"]
train_dataloader.dataset.pipeline[1] = dict(type="LoadLandmarks")
train_dataloader.dataset.pipeline[2].size = (256, 256)  # a light crop: there is often one animal
# Seen from above, an animal may head any way.
train_dataloader.dataset.pipeline.insert(3, dict(type="RandomQuarterTurns"))
val_evaluator = test_evaluator = dict(predicted=["bbox", "keypoints"])
