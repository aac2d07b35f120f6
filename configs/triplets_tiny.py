# Slim Keypoint Triplets, which learn from scratch on a laptop's CPU in minutes.
_base_ = ["_base_/triplets.py", "_base_/slim_heatmaps.py", "_base_/tiny_crops.py"]

model = dict(
    _base_.slim_trunk,
    data_preprocessor=dict(pad_size_divisor=32, color_jitter=_base_.mild_colors),
    bbox_head=dict(in_channels=16, pooled_channels=16, feat_channels=32),
)
recipe = dict(min_images_seen=8000)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].size = (255, 191)
tta_model = dict(test_cfg=dict(nms=dict(merge_exponent=10)))
