_base_ = ["coco_colors.py"]

model = dict(
    type="PointDetector",
    data_preprocessor=dict(
        _base_.coco_colors, pad_size_divisor=128, pad_shortfall=1, test_margin=0
    ),
    bbox_head=dict(
        type="TripletHead",
        num_classes=80,
        crowds="objects",
        loss_heatmap=dict(type="HeatmapFocalLoss"),
        loss_offset=dict(type="SmoothL1Loss", beta=1.0),
        loss_embedding=dict(type="PullPushLoss", pull_weight=0.1, push_weight=0.1),
    ),
    test_cfg=dict(
        flip=True,
        peaks=70,
        pairs=1000,
        embedding_distance=0.5,
        max_overhang=5,
        center_check=True,
        nms=dict(type="soft_nms", method="gaussian", sigma=0.5, min_score=0.001, offset=1),
        max_per_img=100,
    ),
)
