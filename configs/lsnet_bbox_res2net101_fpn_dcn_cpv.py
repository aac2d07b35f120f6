# With corner point verification.
_base_ = ["lsnet_bbox_r50_fpn_2x.py", "_base_/large_backbones.py"]

model = dict(backbone=_base_.res2net101_dcn, bbox_head=dict(corner_dim=64))
