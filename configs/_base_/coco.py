# COCO at 1333 x 800. --data replaces the paths; the classes come from the annotations.
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(
        type="PointCocoDataset",
        data_root="data/coco",
        ann_file="annotations/instances_train2017.json",
        data_prefix=dict(img="train2017"),
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="Resize", scale=(1333, 800), keep_ratio=True),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackPointInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="PointCocoDataset",
        data_root="data/coco",
        ann_file="annotations/instances_val2017.json",
        data_prefix=dict(img="val2017"),
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(1333, 800), keep_ratio=True),
            dict(type="PackPointInputs"),
        ],
    ),
)
val_evaluator = dict(
    type="PointCocoMetric", ann_file="data/coco/annotations/instances_val2017.json"
)
test_dataloader = val_dataloader
test_evaluator = val_evaluator

tta_model = dict(type="PointTTAModel")
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(
        type="FlipAndScaleViews",
        scales=[(1333, 400), (1333, 600), (1333, 800), (1666, 1000), (2000, 1200), (2333, 1400)],
    ),
]
