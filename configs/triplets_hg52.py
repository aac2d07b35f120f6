_base_ = ["_base_/triplets.py", "_base_/coco_crops.py", "_base_/adam_steps.py", "_base_/runtime.py"]

model = dict(backbone=dict(type="StackedHourglass", num_stacks=1))

# 480,000 steps, of which the last 30,000 are slower.
recipe = dict(batch_size=48, lr=2.5e-4, epochs=195)
train_cfg = dict(max_epochs=recipe["epochs"])
optim_wrapper = dict(optimizer=dict(lr=recipe["lr"]))
param_scheduler = dict(drops=[450 / 480])

# Images keep their resolution, unless they are so large that a crop would miss most objects.
long_side = (None, 1333)
train_dataloader = _base_.train_dataloader
train_dataloader.batch_size = 6
train_dataloader.dataset.pipeline[2].update(size=(511, 511), long_side=long_side)
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].long_side = long_side
test_dataloader = val_dataloader
tta_model = dict(test_cfg=dict(nms=dict(merge_exponent=10)))
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].update(long_side=long_side, factors=[1, 0.6, 1.2, 1.5, 1.8])
