# Masks from 36 contour points.
_base_ = "lsnet_bbox_r50_fpn.py"

model = dict(bbox_head=dict(tasks=["segm"]))
train_dataloader = dict(dataset=dict(tasks=["segm"]))
val_evaluator = test_evaluator = dict(predicted=["bbox", "segm"])
