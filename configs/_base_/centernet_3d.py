_base_ = "centernet.py"

model = dict(
    data_preprocessor=dict(
        # ImageNet's statistics, which the authors apply to blue, green and red in this order.
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        test_margin=None,
        color_jitter=None,
    ),
    bbox_head=dict(
        num_classes=3,
        coder=dict(radius=dict(round_up=False), crowds="neutral", slots=50),
        branches=dict(cuboid=_base_.cuboid_branch),
    ),
    test_cfg=dict(score_thr=0.2),
)
