# COCO in random crops of 512 x 512, tested at its own resolution. An image of a very different size
# is scaled first, or it would show objects at sizes that the crops never had.
_base_ = "coco.py"

train_dataloader = dict(
    batch_size=16,
    batch_sampler=None,
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="RandomCropWarp", size=(512, 512), long_side=(512, 512)),
            dict(type="PackPointInputs"),
        ]
    ),
)
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1] = dict(type="Zoom", long_side=(400, 640))
test_dataloader = val_dataloader

gaussian_nms = dict(type="soft_nms", method="gaussian", sigma=0.5, min_score=0.001, offset=1)
tta_model = dict(test_cfg=dict(flip=True, nms=gaussian_nms))
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ZoomViews", factors=[1, 0.5, 0.75, 1.25, 1.5], long_side=(400, 640)),
]
