_base_ = [
    "_base_/centernet.py",
    "_base_/dla34.py",
    "_base_/coco_crops.py",
    "_base_/adam_steps.py",
    "_base_/runtime.py",
]

model = dict(_base_.dla34)
