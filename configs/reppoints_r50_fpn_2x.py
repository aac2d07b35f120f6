_base_ = "reppoints_r50_fpn.py"

recipe = dict(epochs=24)
train_cfg = dict(max_epochs=recipe["epochs"])
