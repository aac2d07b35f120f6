# A slim Matrix Net of ten layers, which learns from scratch on a laptop's CPU in minutes.
_base_ = ["matrixnet.py", "slim.py", "tiny_crops.py"]

matrix = dict(size=4, band=1, init_std=None)
model = dict(
    data_preprocessor=dict(pad_size_divisor=64, test_margin=0, color_jitter=_base_.mild_colors),
    backbone=_base_.slim_resnet,
    neck=dict(matrix, in_channels=[32, 64, 128], out_channels=32),
    bbox_head=dict(matrix, in_channels=32, feat_channels=32, stacked_convs=1),
)
recipe = dict(min_images_seen=8000)
tta_model = dict(_delete_=True, type="PointTTAModel")
