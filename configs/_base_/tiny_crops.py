# Small crops for the slim heatmap models.
_base_ = "coco_crops.py"

mild_colors = dict(strength=0.1, lighting=0.03)  # a short run has no time to learn more
long_side = (320, 320)
train_dataloader = _base_.train_dataloader
train_dataloader.batch_size = 4
train_dataloader.dataset.pipeline[2].update(
    size=(256, 192), long_side=long_side, ratios=(0.8, 0.9, 1.0, 1.1, 1.25), margin=200
)
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].long_side = long_side
test_dataloader = val_dataloader
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].update(long_side=long_side, factors=[1, 0.85, 1.2])
