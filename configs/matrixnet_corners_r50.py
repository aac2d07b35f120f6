_base_ = "_base_/matrixnet_coco.py"

model = dict(_base_.corners)

# 350,000 steps, of which the last 50,000 are slower.
recipe = dict(batch_size=23, epochs=68)
train_cfg = dict(max_epochs=recipe["epochs"])
param_scheduler = dict(drops=[300 / 350])
train_dataloader = dict(batch_size=6)
