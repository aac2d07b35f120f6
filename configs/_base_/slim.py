# Backbone and schedule for the slim models, which learn from scratch on a CPU.
_base_ = ["adamw_cosine.py", "runtime.py"]

slim_resnet = dict(depth=18, base_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None)

recipe = dict(batch_size=4, lr=2e-3, warmup_steps=100, epochs=12, min_images_seen=12000)
train_cfg = dict(max_epochs=recipe["epochs"])
optim_wrapper = dict(optimizer=dict(lr=recipe["lr"], betas=(0.9, 0.99)))
param_scheduler = dict(warmup_steps=recipe["warmup_steps"])
