# MMDetection's RetinaNet recipe, with the matrix neck, YOLOX's head and MatrixNets' assignment.
_base_ = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"
custom_imports = dict(imports=["mmdet_points"])

# The neck's layers, column by column, by their strides across and down.
strides = [(8 << c, 8 << r) for c in range(5) for r in range(5) if abs(r - c) <= 2]
model = dict(
    type="YOLOX",
    data_preprocessor=dict(pad_size_divisor=128),
    backbone=dict(out_indices=(1, 2, 3)),
    neck=dict(_delete_=True, type="MatrixNeck", in_channels=[512, 1024, 2048], out_channels=128),
    bbox_head=dict(
        _delete_=True,
        type="YOLOXHead",
        num_classes=80,
        in_channels=128,
        feat_channels=128,
        strides=strides,
        norm_cfg=dict(type="GN", num_groups=32),  # the coarsest layers have too few cells for BN
    ),
    train_cfg=dict(_delete_=True, assigner=dict(type="MatrixRangeAssigner")),
    test_cfg=dict(_delete_=True, score_thr=0.01, nms=dict(type="nms", iou_threshold=0.6)),
)
