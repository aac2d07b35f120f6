# The matrix neck on ResNet-50, and the two heads for it.
smooth_l1 = dict(type="SmoothL1Loss", beta=1.0)
corners = dict(
    bbox_head=dict(
        type="MatrixCornerHead",
        num_classes=80,
        distance_unit=4,
        loss_offset=smooth_l1,
        loss_distance=dict(smooth_l1, loss_weight=0.1),
    ),
    test_cfg=dict(
        peaks=50,
        pairs=1000,
        per_view=5000,
        matching_threshold=0.3,
        max_disagreement=0.25,
        nms=dict(merge_exponent=6),
    ),
)
centers = dict(
    bbox_head=dict(type="MatrixCenterHead", num_classes=80, loss_sides=smooth_l1),
    test_cfg=dict(peaks=100, per_view=300, nms=dict(merge_exponent=8)),
)
model = dict(
    type="PointDetector",
    data_preprocessor=dict(
        type="PointDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        pad_size_divisor=128,
        test_margin=1,
        color_jitter=dict(strength=0.4, lighting=0.1),
    ),
    backbone=dict(
        type="ResNet",
        depth=50,
        out_indices=[1, 2, 3],
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k"),
    ),
    neck=dict(type="MatrixNeck", in_channels=[512, 1024, 2048]),
    test_cfg=dict(
        flip=True,
        nms=dict(type="soft_nms", method="gaussian", sigma=0.5, min_score=0.001, offset=1),
        max_per_img=100,
    ),
)
