import re
import shutil
from argparse import Namespace
from pathlib import Path

from mmengine.dist import get_world_size, is_main_process

from ..engine.checkpoint_format import KEY, classes_of, read_checkpoint
from ..engine.checkpoints import BEST
from ..errors import UserError
from . import adapt_data, adapt_schedule, adapt_tasks, running, sources, summary, work_dirs
from .settings import Settings

# A resumed run takes these flags from its checkpoint, unless they are given again. Then they also
# replace a remembered --cfg-options entry for their key.
REMEMBERED = dict(
    data=None,
    val_data=None,
    images=None,
    val_images=None,
    epochs="train_cfg.max_epochs",
    batch_size="train_dataloader.batch_size",
    precision="model.precision",
    amp=None,
    no_compile=None,
    auto_scale_lr=None,
)
_READ_ONLY_TEXT = (
    "load_from",
    "checkpoint",
    "ann_file",
    "keypoint_file",
    "data_root",
    "img",
    "classes",
)


def run(arguments: Namespace) -> None:
    settings = running.start(arguments)
    work_dir = _chosen_work_dir(settings, arguments)
    trained_classes = _resume(settings, arguments, work_dir)
    classes = configure(settings, arguments)
    if trained_classes and classes and trained_classes != classes:
        raise UserError(f"The run had the classes {trained_classes}, but the data has {classes}.")
    settings.cfg.work_dir = str(work_dir or work_dirs.new_work_dir(settings.name))
    try:
        runner = running.build_runner(settings)
        sources.record_held_out(settings)
        _bring_best(settings)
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
    cfg.command = {name: getattr(arguments, name) for name in (*REMEMBERED, "cfg_options")}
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
    running.fit_loaders(settings, loops)
    if settings.get("default_hooks.checkpoint.type") in (None, "CheckpointHook"):
        is_local = "://" not in (settings.get("default_hooks.checkpoint.out_dir") or "")
        if is_local and settings.get("default_hooks.checkpoint") is not None:
            settings.adapt("default_hooks.checkpoint.type", "AtomicCheckpointHook")
    settings.add_hook("PointCheckpointHook")
    if arguments.no_compile:
        cfg.custom_hooks = [hook for hook in cfg.custom_hooks if hook["type"] != "CompileHook"]
    if cfg.get("load_from"):
        running.drop_pretrained(cfg.model)
    return classes


def _bring_best(settings: Settings) -> None:
    """A run that is resumed in another folder keeps its best weights and their score."""
    if settings.cfg.resume and is_main_process():
        earlier, own = (
            Path(settings.cfg.load_from).with_name(BEST),
            Path(settings.cfg.work_dir, BEST),
        )
        if earlier.exists() and not own.exists():
            shutil.copy(earlier, own)


def _chosen_work_dir(settings: Settings, arguments: Namespace) -> Path | None:
    """None stands for a new one, which is made once the command has proved sound."""
    if settings.cfg.get("resume") and not arguments.resume:
        arguments.resume = settings.cfg.get("load_from") or "auto"
    if named := arguments.work_dir or settings.cfg.get("work_dir"):
        return Path(named)
    return work_dirs.latest_work_dir(settings.name) if arguments.resume == "auto" else None


def _harmless(option: str) -> str:
    """mmengine calls dotted names, mmcv evaluates some text, and hooks write and delete at
    paths."""
    key, _, value = option.partition("=")
    last = key.rpartition(".")[2]
    is_suspect = re.search(r"[^\W\d]\w*\s*[.(]", value) or re.search(
        "scope|dir$|file|path|prefix", last
    )
    if is_suspect and last not in _READ_ONLY_TEXT:
        raise UserError(
            f"The checkpoint asks for --cfg-options {option}, which could run code or write "
            "files. If it is yours, pass it again."
        )
    return option


def _resume(settings: Settings, arguments: Namespace, work_dir: Path | None) -> list[str] | None:
    """Sets the run up to go on from a checkpoint, if it is to. Returns that one's classes."""
    source = None if arguments.resume in (None, "auto") else Path(arguments.resume)
    if work_dir is not None and arguments.resume == "auto":
        source = work_dirs.last_checkpoint(work_dir)
    settings.cfg.resume = source is not None
    if work_dir is not None and not (source and source.resolve().parent == work_dir.resolve()):
        work_dirs.require_no_checkpoints(work_dir, resuming=bool(arguments.resume))
    if source is None:
        if arguments.resume:
            print(f"{work_dir} holds no checkpoint yet, so the run starts afresh.", flush=True)
        return None

    checkpoint = read_checkpoint(source)
    if "optimizer" not in checkpoint:
        raise UserError(
            f"{source} holds no optimiser state to resume. To start a new run from its weights, "
            f"pass --cfg-options load_from={source}."
        )
    trained = checkpoint.get(KEY, {}).get("config", {})
    earlier, settings.cfg.held_out = trained.get("command", {}), trained.get("held_out")
    replaced = {key for name, key in REMEMBERED.items() if getattr(arguments, name)}
    kept = [o for o in earlier.get("cfg_options", ()) if o.partition("=")[0] not in replaced]
    given = {option.partition("=")[0] for option in arguments.cfg_options}
    kept = [_harmless(option) for option in kept if option.partition("=")[0] not in given]
    arguments.cfg_options = [*kept, *arguments.cfg_options]
    for name in REMEMBERED:
        setattr(arguments, name, getattr(arguments, name) or earlier.get(name))
    settings.override(arguments.cfg_options)
    settings.cfg.update(resume=True, load_from=str(source))
    return classes_of(checkpoint)
