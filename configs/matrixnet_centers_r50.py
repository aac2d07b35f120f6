_base_ = "_base_/matrixnet_coco.py"

model = dict(_base_.centers, data_preprocessor=dict(test_margin=0))

# 500,000 steps, of which the last 130,000 are slower.
recipe = dict(batch_size=19, epochs=80)
train_cfg = dict(max_epochs=recipe["epochs"])
param_scheduler = dict(drops=[370 / 500])
train_dataloader = _base_.train_dataloader
train_dataloader.batch_size = 5
train_dataloader.dataset.pipeline[3].size = (640, 640)
