_base_ = ["lsnet_bbox_r50_fpn_2x.py", "_base_/large_backbones.py"]

model = dict(backbone=_base_.x101_dcn)
