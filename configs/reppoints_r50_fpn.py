# The paper's model: ResNet-50, GroupNorm in neck and head, moment boxes, 12 epochs.
_base_ = ["_base_/reppoints.py", "_base_/coco.py", "_base_/sgd_1x.py", "_base_/runtime.py"]
