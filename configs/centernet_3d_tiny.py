# A slim monocular 3D detector that learns from scratch on a laptop's CPU in minutes.
_base_ = ["_base_/centernet_3d.py", "_base_/slim_heatmaps.py", "_base_/kitti.py"]

model = dict(
    _base_.slim_trunk,
    bbox_head=dict(
        in_channels=16,
        feat_channels=32,
        coder=dict(slots=None),
        # Errors in metres would drown the heatmap's.
        branches=dict(cuboid=dict(loss_depth=dict(loss_weight=0.1))),
    ),
)
recipe = dict(min_images_seen=4000, num_classes=3)

size = (640, 192)
train_dataloader = _base_.train_dataloader
train_dataloader.batch_size = 4
train_dataloader.dataset.pipeline[2].update(size=size, jitter_prob=0.25)
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].size = size
test_dataloader = val_dataloader
