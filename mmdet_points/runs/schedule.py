"""Fits the learning rate and the schedule to the batch size and the length of the run."""

import math
from typing import Any

from mmengine.dist import get_world_size

from ..errors import UserError
from .config_files import RECIPE_KEYS
from .draft import Draft
from .options import Options

MAX_WARMUP_SHARE = 0.1
MIN_IMAGES_BETWEEN_PAUSES = 1000


def fit(draft: Draft, options: Options, images: int | None) -> None:
    """`images` are those of an epoch, if we know them."""
    if options.epochs:
        _set_epochs(draft, options.epochs)
    if images and "recipe" in draft.cfg:
        _fit_recipe(draft, images, keeps_epochs=bool(options.epochs))
    elif options.auto_scale_lr and not (draft.is_ours and draft.get("auto_scale_lr") is None):
        draft.set("auto_scale_lr.enable", True, "`auto_scale_lr`")


def _fit_recipe(draft: Draft, images: int, keeps_epochs: bool) -> None:
    """For our configs, whose `recipe` holds the values as they were published."""
    recipe = draft.cfg.recipe

    def adapt(name: str, value: Any, reason: str) -> None:
        if draft.get(RECIPE_KEYS[name]) == recipe[name]:
            draft.adapt(RECIPE_KEYS[name], value, reason)

    per_step = draft.cfg.train_dataloader.batch_size * get_world_size()
    if not keeps_epochs and draft.get("param_scheduler.type") == "WarmupDecayLR":  # it stretches
        enough = max(math.ceil(recipe.min_images_seen / images), recipe.epochs)
        adapt("epochs", enough, f"only {images} images an epoch")
    epochs = draft.get("train_cfg.max_epochs")
    steps = draft.get("train_cfg.max_iters") or epochs * math.ceil(images / per_step)

    if not draft.get("auto_scale_lr.enable"):  # or the Runner would scale it a second time
        batch = per_step * (draft.get("optim_wrapper.accumulative_counts") or 1)
        ratio = batch / recipe.batch_size
        is_adam = "Adam" in str(draft.cfg.optim_wrapper.optimizer.type)
        rate = recipe.lr * (math.sqrt(ratio) if is_adam else ratio)
        adapt("lr", rate, f"batch {batch}, not {recipe.batch_size}")

    same_images = recipe.warmup_steps * recipe.batch_size / per_step
    adapt(
        "warmup_steps", round(min(same_images, MAX_WARMUP_SHARE * steps)), f"a run of {steps} steps"
    )

    if epochs is not None:  # as many validations and checkpoints as in a run of the recipe's length
        interval = max(epochs // recipe.epochs, 1)
        if draft.device.type == "cuda":  # a checkpoint may take longer than a short epoch
            interval = max(
                interval, min(math.ceil(MIN_IMAGES_BETWEEN_PAUSES / images), epochs // 4)
            )
        for key in ("train_cfg.val_interval", "default_hooks.checkpoint.interval"):
            if draft.get(key) == 1:
                draft.adapt(key, interval, f"{epochs} epochs of {images} images")


def _set_epochs(draft: Draft, epochs: int) -> None:
    written_for = draft.get("train_cfg.max_epochs")
    if written_for is None:
        raise UserError("`epochs` needs a config that trains by epochs, with train_cfg.max_epochs.")
    schedulers = draft.cfg.get("param_scheduler") or []
    schedulers = [schedulers] if isinstance(schedulers, dict) else list(schedulers)
    is_fixed = any(scheduler.type != "WarmupDecayLR" for scheduler in schedulers)
    if is_fixed and not draft.has_override_in("param_scheduler"):
        draft.set("param_scheduler", _in_fractions(schedulers, written_for), "`epochs`")
    draft.set("train_cfg.max_epochs", epochs, "`epochs`")


def _in_fractions(schedulers: list[Any], epochs: int) -> dict[str, Any]:
    """Restates a fixed schedule as a `WarmupDecayLR`, which follows the length of the run."""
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
        "`epochs` can restate only a LinearLR warm-up by iterations and a MultiStepLR by epochs. "
        "For other schedules, set train_cfg.max_epochs and param_scheduler in the config."
    )
