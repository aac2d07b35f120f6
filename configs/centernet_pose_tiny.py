_base_ = ["centernet_tiny.py", "_base_/coco_skeleton.py"]

pose = dict(_base_.pose_branch, skeleton=_base_.coco_skeleton)
model = dict(bbox_head=dict(branches=dict(pose=pose)))
recipe = dict(min_images_seen=12000)

train_dataloader = _base_.train_dataloader
train_dataloader.dataset.tasks = ["keypoints"]
train_dataloader.dataset.pipeline[1] = dict(type="LoadLandmarks")
# Seen from above, an animal may head any way.
train_dataloader.dataset.pipeline.insert(3, dict(type="RandomFlip", prob=0.5, direction="vertical"))
val_evaluator = test_evaluator = dict(predicted=["bbox", "keypoints"])
