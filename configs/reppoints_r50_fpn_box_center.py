# The paper's baseline: boxes in place of points, with the first stage assigned by centre.
_base_ = "reppoints_r50_fpn.py"

model = dict(bbox_head=dict(transform_method="minmax", use_grid_points=True))
