# Beyond the paper: see centernet_dla34_giou.py.
_base_ = "centernet_tiny.py"

model = dict(bbox_head=dict(branches=dict(box=dict(_base_.gaussian_box_branch, _delete_=True))))
