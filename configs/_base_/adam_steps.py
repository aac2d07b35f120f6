# Plain Adam, as CornerNet and its heirs train. `recipe` is as in sgd_1x.py.
recipe = dict(batch_size=128, lr=5e-4, warmup_steps=0, epochs=140, min_images_seen=30000)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=recipe["epochs"], val_interval=1)
optim_wrapper = dict(
    type="FastOptimWrapper",
    constructor="FastOptimWrapperConstructor",
    optimizer=dict(type="Adam", lr=recipe["lr"]),
)
param_scheduler = dict(
    type="WarmupDecayLR", by_epoch=False, warmup_steps=0, drops=[90 / 140, 120 / 140]
)
