# The published values. Training adapts each one that a config leaves as it is here,
# and lengthens a run on little data until it has seen `min_images_seen`.
recipe = dict(batch_size=16, lr=0.01, warmup_steps=500, epochs=12, min_images_seen=5000)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=recipe["epochs"], val_interval=1)
optim_wrapper = dict(
    type="FastOptimWrapper",
    constructor="FastOptimWrapperConstructor",
    optimizer=dict(type="SGD", lr=recipe["lr"], momentum=0.9, weight_decay=1e-4),
    clip_grad=dict(max_norm=35),
)
param_scheduler = dict(
    type="WarmupDecayLR",
    by_epoch=False,
    warmup_steps=recipe["warmup_steps"],
    warmup_start=1 / 3,
    drops=[8 / 12, 11 / 12],
)
