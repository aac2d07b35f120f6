# Beyond the paper: the peak is where the 3D box's middle projects to, as in MonoDLE.
_base_ = "centernet_3d_dla34.py"

model = dict(bbox_head=dict(branches=dict(cuboid=dict(loss_center=_base_.l1))))
