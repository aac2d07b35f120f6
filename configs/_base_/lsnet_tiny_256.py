# The slim LSNet on images of 256 x 192, for the models with several branches.
_base_ = "lsnet_tiny.py"

scale = (256, 192)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].update(scale=scale, ratio_range=(0.9, 1.12))
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].scale = scale
test_dataloader = val_dataloader
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].scales = [(224, 168), scale, (288, 216)]
