# Beyond the paper: see centernet_3d_dla34_projected.py.
_base_ = "centernet_3d_tiny.py"

model = dict(bbox_head=dict(branches=dict(cuboid=dict(loss_center=_base_.l1))))
