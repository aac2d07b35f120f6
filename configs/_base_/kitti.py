# KITTI at 1280 x 384. --data replaces the paths.
train_dataloader = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="PointCocoDataset",
        data_root="data/kitti",
        ann_file="ImageSets/train.txt",
        neutral_regions=True,
        data_prefix=dict(img="training/image_2"),
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadCuboids"),
            dict(type="FitWidthWarp", size=(1280, 384), jitter_prob=0.5),
            dict(type="PackPointInputs"),
        ],
    ),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="PointCocoDataset",
        data_root="data/kitti",
        ann_file="ImageSets/val.txt",
        data_prefix=dict(img="training/image_2"),
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="FitWidthWarp", size=(1280, 384)),
            dict(type="PackPointInputs"),
        ],
    ),
)
val_evaluator = test_evaluator = dict(
    type="PointKittiMetric", ann_file="data/kitti/ImageSets/val.txt"
)
