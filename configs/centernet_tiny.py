# A slim CenterNet that learns from scratch on a laptop's CPU in minutes.
_base_ = ["_base_/centernet.py", "_base_/slim_heatmaps.py", "_base_/tiny_crops.py"]

model = dict(
    _base_.slim_trunk,
    data_preprocessor=dict(color_jitter=_base_.mild_colors),
    bbox_head=dict(in_channels=16, feat_channels=32),
)
recipe = dict(min_images_seen=6000)
