"""Sets a run up to go on from a checkpoint, with the command that began it."""

import re
import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process

from ..engine.checkpoint_format import KEY, classes_of, read_checkpoint
from ..engine.checkpoints import BEST
from ..errors import UserError
from ..stack.files import absolute
from . import work_dirs
from .settings import Settings

# These flags come from the checkpoint, unless they are given again. Then they also replace a
# remembered --cfg-options entry for their key.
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
# mmengine calls dotted names, mmcv evaluates some text, and hooks write and delete at paths.
_CODE, _PLACE = re.compile(r"[^\W\d]\w*\s*[.(]"), re.compile("scope|dir$|file|path|prefix")
_ONLY_READ = re.compile("load_from|checkpoint|ann_file|keypoint_file|data_root|img|classes")


def chosen_work_dir(settings: Settings, arguments: Namespace) -> Path | None:
    """None stands for a new one, which is made once the command has proved sound."""
    if settings.cfg.get("resume") and not arguments.resume:
        arguments.resume = settings.cfg.get("load_from") or "auto"
    if named := arguments.work_dir or settings.cfg.get("work_dir"):
        return Path(named)
    return work_dirs.latest_work_dir(settings.name) if arguments.resume == "auto" else None


def resume(settings: Settings, arguments: Namespace, work_dir: Path | None) -> list[str] | None:
    """Returns the checkpoint's classes, if the run is to go on from one."""
    source = None if arguments.resume in (None, "auto") else Path(arguments.resume)
    own = [] if work_dir is None else [_checkpoint_folder(settings, work_dir), work_dir]
    if own and arguments.resume == "auto":
        source = work_dirs.last_checkpoint(own[0])
    settings.cfg.resume = source is not None
    is_in_place = source and source.resolve().parent in [folder.resolve() for folder in own]
    for folder in () if is_in_place else own:
        work_dirs.require_no_checkpoints(folder, resuming=bool(arguments.resume))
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
    _recall(trained.get("command", {}), arguments)
    settings.override(arguments.cfg_options)
    settings.cfg.update(resume=True, load_from=str(source), held_out=trained.get("held_out"))
    return classes_of(checkpoint)


def _checkpoint_folder(settings: Settings, work_dir: Path) -> Path:
    """Where mmengine's hook writes."""
    elsewhere = settings.get("default_hooks.checkpoint.out_dir")
    is_local = elsewhere and "://" not in elsewhere and elsewhere != str(absolute(work_dir))
    return Path(elsewhere, absolute(work_dir).name) if is_local else work_dir


def _recall(command: dict[str, Any], arguments: Namespace) -> None:
    replaced = {key for name, key in REMEMBERED.items() if getattr(arguments, name)}
    replaced |= {option.partition("=")[0] for option in arguments.cfg_options}
    kept = [o for o in command.get("cfg_options", ()) if o.partition("=")[0] not in replaced]
    for option in kept:
        key, _, value = option.partition("=")
        name = key.rpartition(".")[2]
        if (_CODE.search(value) or _PLACE.search(name)) and not _ONLY_READ.fullmatch(name):
            raise UserError(
                f"The checkpoint asks for --cfg-options {option}, which could run code or write "
                "files. If it is yours, pass it again."
            )
    arguments.cfg_options = [*kept, *arguments.cfg_options]
    for name in REMEMBERED:
        setattr(arguments, name, getattr(arguments, name) or command.get(name))


def bring_best(settings: Settings) -> None:
    """A run that is resumed in another folder keeps its best weights and their score."""
    if settings.cfg.resume and is_main_process():
        earlier = Path(settings.cfg.load_from).with_name(BEST)
        if earlier.exists() and not Path(settings.cfg.work_dir, BEST).exists():
            shutil.copy(earlier, settings.cfg.work_dir)
