_base_ = "_base_/matrixnet_tiny.py"

model = dict(_base_.centers)
