# For small data sets. `recipe` is as in sgd_1x.py.
recipe = dict(batch_size=8, lr=3e-4, warmup_steps=50, epochs=24, min_images_seen=5000)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=recipe["epochs"], val_interval=1)
optim_wrapper = dict(
    type="FastOptimWrapper",
    constructor="FastOptimWrapperConstructor",
    optimizer=dict(type="AdamW", lr=recipe["lr"], weight_decay=0.05),
    clip_grad=dict(max_norm=35),
)
param_scheduler = dict(type="WarmupDecayLR", by_epoch=False, warmup_steps=recipe["warmup_steps"])
