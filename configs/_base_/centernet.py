_base_ = "coco_colors.py"

l1 = dict(type="L1Loss", loss_weight=1.0)
model = dict(
    type="PointDetector",
    data_preprocessor=dict(_base_.coco_colors, test_margin=1),
    bbox_head=dict(
        type="FastCenterNetHead",
        num_classes=80,
        in_channels=64,
        feat_channels=256,
        coder=dict(radius=dict(formula="legacy", min_iou=0.7, round_up=True)),
        loss_heatmap=dict(type="HeatmapFocalLoss"),
        branches=dict(
            box=dict(type="BoxBranch", loss_wh=dict(l1, loss_weight=0.1), loss_offset=l1)
        ),
    ),
    test_cfg=dict(max_per_img=100, score_thr=0.0, flip=False),
)

# The other branches, and the option for the first.
pose_branch = dict(
    type="PoseBranch",
    loss_joints=l1,
    loss_joint_heatmap=dict(type="HeatmapFocalLoss"),
    loss_joint_offset=l1,
    snapping=dict(candidates=100, min_score=0.1, reach=0.3),
)
cuboid_branch = dict(
    type="CuboidBranch",
    loss_depth=l1,
    loss_dimensions=l1,
    loss_orientation=dict(type="SmoothL1Loss", beta=1.0),
)
gaussian_box_branch = dict(
    type="GaussianBoxBranch", loss_bbox=dict(type="GIoULoss", loss_weight=5.0)
)
