# The authors start from centernet_dla34.py trained for 230 epochs: pass its weights as load_from.
_base_ = ["centernet_dla34.py", "_base_/coco_skeleton.py"]

recipe = dict(num_classes=1)
pose = dict(_base_.pose_branch, skeleton=_base_.coco_skeleton)
model = dict(bbox_head=dict(num_classes=recipe["num_classes"], branches=dict(pose=pose)))

train_dataloader = _base_.train_dataloader
train_dataloader.dataset.update(_base_.coco_poses.train)
train_dataloader.dataset.pipeline[1] = dict(type="LoadLandmarks")
val_dataloader = test_dataloader = dict(dataset=_base_.coco_poses.val)
val_evaluator = test_evaluator = _base_.coco_poses.evaluator
