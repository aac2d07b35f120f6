# The paper's baseline: boxes in place of points, with one square anchor at each location.
_base_ = "reppoints_r50_fpn_box_center.py"

model = dict(train_cfg=dict(init=dict(assigner=dict(_delete_=True, type="BatchedIoUAssigner"))))
