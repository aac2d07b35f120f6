norm_cfg = dict(type="GN", num_groups=32)
model = dict(
    type="PointDetector",
    data_preprocessor=dict(
        type="PointDataPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]
    ),
    backbone=dict(
        type="ResNet",
        depth=50,
        frozen_stages=1,
        norm_eval=True,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k"),
    ),
    neck=dict(
        type="FPN",
        in_channels=[256, 512, 1024, 2048],
        out_channels=256,
        start_level=1,
        add_extra_convs="on_input",
        num_outs=5,
        norm_cfg=norm_cfg,
    ),
    bbox_head=dict(
        type="FastRepPointsHead",
        num_classes=80,
        in_channels=256,
        norm_cfg=norm_cfg,
        transform_method="moment",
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
