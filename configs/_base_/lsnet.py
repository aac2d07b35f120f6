_base_ = "r50_fpn.py"

model = dict(
    bbox_head=dict(
        type="LSNetHead",
        tasks=["bbox"],
        num_classes=80,
        in_channels=256,
        norm_cfg=dict(type="GN", num_groups=32),
        conv_module_type="dcn",
        contour_points=36,
        point_base_scale=4,
        loss_cls=dict(type="LogitFocalLoss", alpha=0.25, gamma=2.0),
        loss_vectors=dict(type="CrossIoULoss"),
        stage_weights=(1.0, 2.0),
    ),
    train_cfg=dict(
        init=dict(assigner=dict(type="CenterBinAssigner", scale=4, rule="nearest")),
        refine=dict(assigner=dict(type="BatchedATSSAssigner", topk=9)),
    ),
    test_cfg=dict(
        nms_pre=1000, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.6), max_per_img=100
    ),
)
