"""Fits the learning rate and the schedule to the batch size and the length of the run."""

import math
from typing import Any

from ..errors import UserError
from .settings import Settings

MAX_WARMUP_SHARE = 0.1
MIN_IMAGES_BETWEEN_PAUSES = 1000


def fit_recipe(settings: Settings, images: int, processes: int, epochs: int | None) -> None:
    """For our configs, whose `recipe` holds the values as they were published.

    A value that differs from the recipe's, or that the config's own file states, is the user's.
    """
    recipe = settings.cfg.recipe

    def adapt(key: str, published: Any, value: Any, reason: str) -> None:
        if settings.get(key) == published and not settings.is_stated(key):
            settings.adapt(key, value, reason)

    per_step = settings.cfg.train_dataloader.batch_size * processes
    if epochs is not None:
        set_epochs(settings, epochs)
    elif settings.get("param_scheduler.type") == "WarmupDecayLR":  # others would not stretch
        enough = max(math.ceil(recipe.min_images_seen / images), recipe.epochs)
        adapt("train_cfg.max_epochs", recipe.epochs, enough, f"only {images} images an epoch")
    epochs = settings.get("train_cfg.max_epochs")
    steps = settings.get("train_cfg.max_iters") or epochs * math.ceil(images / per_step)

    batch = per_step * (settings.get("optim_wrapper.accumulative_counts") or 1)
    ratio = batch / recipe.batch_size
    is_adam = "Adam" in settings.cfg.optim_wrapper.optimizer.type
    rate = recipe.lr * (math.sqrt(ratio) if is_adam else ratio)
    adapt("optim_wrapper.optimizer.lr", recipe.lr, rate, f"batch {batch}, not {recipe.batch_size}")

    same_images = recipe.warmup_steps * recipe.batch_size / per_step
    warmup = round(min(same_images, MAX_WARMUP_SHARE * steps))
    adapt("param_scheduler.warmup_steps", recipe.warmup_steps, warmup, f"a run of {steps} steps")

    if epochs is not None:  # as many validations and checkpoints as in a run of the recipe's length
        interval = max(epochs // recipe.epochs, 1)
        if settings.device.type == "cuda":  # a checkpoint may take longer than a short epoch
            interval = max(
                interval, min(math.ceil(MIN_IMAGES_BETWEEN_PAUSES / images), epochs // 4)
            )
        for key in ("train_cfg.val_interval", "default_hooks.checkpoint.interval"):
            adapt(key, 1, interval, f"{epochs} epochs of {images} images")


def set_epochs(settings: Settings, epochs: int) -> None:
    written_for = settings.get("train_cfg.max_epochs")
    if written_for is None:
        raise UserError("--epochs needs a config that trains by epochs, with train_cfg.max_epochs.")
    schedulers = settings.cfg.get("param_scheduler") or []
    schedulers = [schedulers] if isinstance(schedulers, dict) else list(schedulers)
    is_fixed = any(scheduler.type != "WarmupDecayLR" for scheduler in schedulers)
    if is_fixed and not any(key.startswith("param_scheduler") for key in settings.overrides):
        settings.adapt("param_scheduler", _in_fractions(schedulers, written_for), "--epochs")
    settings.adapt("train_cfg.max_epochs", epochs, "--epochs")


def _in_fractions(schedulers: list[Any], epochs: int) -> dict[str, Any]:
    """Restates a stock schedule as a `WarmupDecayLR`, which follows the length of the run."""
    restated: dict[str, Any] = dict(type="WarmupDecayLR", by_epoch=False, drops=[])
    if schedulers[0].type == "LinearLR" and not schedulers[0].get("by_epoch", True):
        warmup, *schedulers = schedulers
        restated.update(warmup_steps=warmup.end, warmup_start=warmup.get("start_factor", 1 / 3))
    match schedulers:
        case []:
            return restated
        case [{"type": "MultiStepLR"} as decay] if decay.get("by_epoch", True):
            drops = [(decay.get("begin", 0) + epoch) / epochs for epoch in decay.milestones]
            return dict(restated, drops=drops, gamma=decay.get("gamma", 0.1))
    raise UserError(
        "--epochs can restate only a LinearLR warm-up by iterations and a MultiStepLR by epochs. "
        "For other schedules, set train_cfg.max_epochs and param_scheduler in the config."
    )
