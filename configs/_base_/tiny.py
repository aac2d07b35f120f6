# Backbone, data and schedule for the slim models, which learn from scratch on a CPU.
_base_ = ["coco.py", "adamw_cosine.py", "runtime.py"]

slim_resnet = dict(depth=18, base_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None)

recipe = dict(batch_size=4, lr=2e-3, warmup_steps=100, epochs=12, min_images_seen=12000)
train_cfg = dict(max_epochs=recipe["epochs"])
optim_wrapper = dict(optimizer=dict(lr=recipe["lr"], betas=(0.9, 0.99)))
param_scheduler = dict(warmup_steps=recipe["warmup_steps"])

train_dataloader = dict(
    batch_size=recipe["batch_size"],
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="RandomResize", scale=(320, 256), ratio_range=(0.8, 1.25), keep_ratio=True),
            dict(type="RandomCrop", crop_size=(256, 256), allow_negative_crop=True),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ]
    ),
)
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].scale = (320, 256)
test_dataloader = val_dataloader
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].scales = [(280, 224), (320, 256), (400, 320)]
