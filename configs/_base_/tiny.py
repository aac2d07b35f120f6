# Small crops for the slim models on a feature pyramid.
_base_ = ["coco.py", "slim.py"]

train_dataloader = dict(
    batch_size=_base_.recipe.batch_size,
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="RandomResize", scale=(320, 256), ratio_range=(0.8, 1.25), keep_ratio=True),
            dict(type="RandomCrop", crop_size=(256, 256), allow_negative_crop=True),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackPointInputs"),
        ]
    ),
)
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].scale = (320, 256)
test_dataloader = val_dataloader
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].scales = [(280, 224), (320, 256), (400, 320)]
