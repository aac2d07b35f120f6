_base_ = "r50_fpn.py"

model = dict(
    bbox_head=dict(
        type="FastRepPointsHead",
        num_classes=80,
        in_channels=256,
        norm_cfg=dict(type="GN", num_groups=32),
        num_points=9,
        point_base_scale=4,
        transform_method="moment",
        moment_mul=0.01,
        loss_cls=dict(type="LogitFocalLoss", alpha=0.25, gamma=2.0),
        loss_bbox_init=dict(type="SmoothL1Loss", beta=0.11, loss_weight=0.5),
        loss_bbox_refine=dict(type="SmoothL1Loss", beta=0.11, loss_weight=1.0),
    ),
    train_cfg=dict(
        init=dict(assigner=dict(type="CenterBinAssigner", scale=4, rule="nearest")),
        refine=dict(assigner=dict(type="BatchedIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4)),
    ),
    test_cfg=dict(
        nms_pre=1000, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100
    ),
)
