from argparse import Namespace
from pathlib import Path

from mmengine.dist import get_world_size, is_main_process

from ..engine.checkpoints import BEST
from ..errors import UserError
from ..stack.devices import runner_on
from ..stack.weights import drop_pretrained
from . import (
    adapt_data,
    adapt_loaders,
    adapt_schedule,
    adapt_tasks,
    resuming,
    running,
    sources,
    summary,
    work_dirs,
)
from .settings import Settings


def run(arguments: Namespace) -> None:
    settings = running.start(arguments)
    work_dir = resuming.chosen_work_dir(settings, arguments)
    trained_classes = resuming.resume(settings, arguments, work_dir)
    classes = configure(settings, arguments)
    if trained_classes and classes and trained_classes != classes:
        raise UserError(f"The run had the classes {trained_classes}, but the data has {classes}.")
    settings.cfg.work_dir = str(work_dir or work_dirs.new_work_dir(settings.name))
    try:
        with runner_on(settings.device):
            runner = running.build_runner(settings)
            sources.record_held_out(settings)
            resuming.bring_best(settings)
            runner.train()
    except UserError:
        if work_dir is None:  # or a bare --resume would take it for the latest run
            work_dirs.discard_if_fruitless(Path(settings.cfg.work_dir))
        raise
    if is_main_process():
        summary.write(runner)
    runner.logger.info(f"The trained model is {Path(settings.cfg.work_dir, BEST)}")


def configure(settings: Settings, arguments: Namespace) -> list[str] | None:
    """Adapts the config to the data and the flags. Returns the classes, if it could read them."""
    cfg = settings.cfg
    loops = [loop for loop in ("train", "val") if cfg.get(f"{loop}_dataloader")]
    if arguments.data:
        sources.use_for_training(settings, arguments, loops)
    elif arguments.val_data or arguments.images or arguments.val_images:
        raise UserError("--val-data, --images and --val-images need --data.")
    cfg.command = {name: getattr(arguments, name) for name in (*resuming.REMEMBERED, "cfg_options")}
    if arguments.batch_size:
        settings.adapt("train_dataloader.batch_size", arguments.batch_size, "--batch-size")

    annotations, classes = adapt_data.annotations_of(settings, "train"), None
    if annotations is not None and (arguments.data or settings.is_ours):
        named = adapt_data.configured_classes(settings, "train")
        classes = list(named or adapt_data.classes_in(settings, annotations))
        adapt_tasks.fit_to_data(settings, loops)
        adapt_data.use_classes(settings, classes, loops)
        adapt_data.score_against_own_file(settings, "val")
        adapt_data.fit_limits(settings, loops, {})
        sources.fit_bit_depth(settings, loops, None)
    if annotations is not None and annotations.images and "recipe" in cfg:
        images = adapt_data.images_an_epoch(settings, annotations)
        adapt_schedule.fit_recipe(settings, images, get_world_size(), arguments.epochs)
    elif arguments.epochs:
        adapt_schedule.set_epochs(settings, arguments.epochs)
    if arguments.auto_scale_lr and "recipe" not in cfg:
        settings.adapt("auto_scale_lr.enable", True, "--auto-scale-lr")

    running.use_precision(settings, arguments, "train")
    adapt_loaders.batch_for_scoring(settings, "val")
    adapt_loaders.fit_loaders(settings, loops)
    _guard_checkpoints(settings)
    _fit_step(settings, arguments)
    if cfg.get("load_from"):
        drop_pretrained(cfg.model)
    return classes


def _fit_step(settings: Settings, arguments: Namespace) -> None:
    for hook in settings.cfg.custom_hooks:
        if hook["type"] == "CompileHook":
            if arguments.no_compile:
                hook["plain"] = True
            if arguments.batch_size or settings.is_users("train_dataloader.batch_size"):
                hook.setdefault("may_split", False)


def _guard_checkpoints(settings: Settings) -> None:
    """A stock config's too, if it writes them to a disk."""
    hook = settings.get("default_hooks.checkpoint") or {}
    if hook.get("type") == "CheckpointHook" and "://" not in (hook.get("out_dir") or ""):
        settings.adapt("default_hooks.checkpoint.type", "AtomicCheckpointHook")
    settings.add_hook("PointCheckpointHook")
