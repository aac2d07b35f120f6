# The paper's baseline: with its three additions switched off, this is CornerNet.
_base_ = "triplets_hg104.py"

model = dict(bbox_head=dict(with_center=False, cascade_pooling=False), test_cfg=dict(peaks=100))
