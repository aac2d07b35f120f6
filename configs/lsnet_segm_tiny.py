_base_ = "_base_/lsnet_tiny.py"

model = dict(bbox_head=dict(tasks=["segm"]))

# Masks need more pixels than boxes do. Training sees crops, so it costs the same.
scale = (448, 448)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.tasks = ["segm"]
train_dataloader.dataset.pipeline[2].scale = scale
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].scale = scale
test_dataloader = val_dataloader
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].scales = [(384, 384), scale, (544, 544)]
val_evaluator = test_evaluator = dict(predicted=["bbox", "segm"])
