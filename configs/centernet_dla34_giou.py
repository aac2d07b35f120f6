# Beyond the paper: every cell under an object's Gaussian learns its box, by GIoU, as in TTFNet.
_base_ = "centernet_dla34.py"

model = dict(bbox_head=dict(branches=dict(box=dict(_base_.gaussian_box_branch, _delete_=True))))
