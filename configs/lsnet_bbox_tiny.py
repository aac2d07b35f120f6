_base_ = "_base_/lsnet_tiny.py"

train_dataloader = dict(dataset=dict(tasks=["bbox"]))
