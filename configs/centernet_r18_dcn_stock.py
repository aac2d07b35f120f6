# With the weights, targets and input of mmdet's CenterNet, so that its checkpoints load as they
# are.
_base_ = "centernet_r18_dcn.py"

model = dict(
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    neck=dict(dcn_bias=False),
    bbox_head=dict(
        coder=dict(
            radius=dict(formula="exact", min_iou=0.3, round_up=False),
            edge_margin=0,
            crowds="background",
            shared_cells="last",
        )
    ),
)
