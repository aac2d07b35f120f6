# MatrixNets' data and rate. Training keeps an image's resolution, unless it is far from COCO's.
_base_ = ["matrixnet.py", "coco_crops.py", "adam_steps.py", "runtime.py"]

recipe = dict(lr=5e-5)
optim_wrapper = dict(optimizer=dict(lr=recipe["lr"]))

train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].long_side = (400, 900)
train_dataloader.dataset.pipeline.insert(2, dict(type="ObjectCutout"))
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].long_side = (900, 900)
test_dataloader = val_dataloader
tta_model = dict(_delete_=True, type="PointTTAModel")
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].update(long_side=(900, 900), factors=[1, 0.6, 0.8, 1.2])  # the authors' are unknown
