_base_ = "reppoints_r50_fpn.py"

model = dict(bbox_head=dict(transform_method="minmax"))
