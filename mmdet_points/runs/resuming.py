"""Sets a run up to go on from a checkpoint, with the options that began it.

A checkpoint may come from anyone. Text in a config can be code: mmengine imports what a `type`
names, and mmcv evaluates some settings. So a checkpoint's text is never parsed, and it enters a
config only in the places listed here, where it is data. Numbers may go anywhere.
"""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process

from ..datasets import held_out
from ..engine.checkpoint_format import KEY, classes_of, read_checkpoint
from ..engine.checkpoints import BEST
from ..errors import UserError
from ..stack.devices import PRECISIONS
from ..stack.files import absolute, written_whole
from . import work_dirs
from .config_files import leaves, value_at
from .draft import Draft
from .options import Options

# Given again, these options also replace a remembered entry of `cfg_options` for their key.
_KEYS = dict(
    epochs="train_cfg.max_epochs",
    batch_size="train_dataloader.batch_size",
    precision="model.precision",
)
# Files that are only read, and names that are only compared.
_PLACES_FOR_ANY_TEXT = (
    *(f"dataset.{name}" for name in ("data_root", "ann_file", "keypoint_file", "data_prefix.img")),
    *("evaluator.ann_file", "load_from", "init_cfg.checkpoint", "metainfo.classes"),
    *(f"skeleton.{name}" for name in ("joints", "bones", "flip_pairs")),
)
_PLACES_FOR_CHOICES = {
    "model.precision": ("auto", *PRECISIONS),
    "optimizer.type": torch.optim.__all__ if hasattr(torch.optim, "__all__") else dir(torch.optim),
    "nms.type": ("nms", "soft_nms"),
}
_MAY_DIFFER = ("init_cfg", "test_cfg", "precision", "data_preprocessor", "skeleton")


@dataclass
class Resumption:
    source: Path
    checkpoint: dict[str, Any]

    @property
    def trained(self) -> Mapping[str, Any]:
        return value_at(self.checkpoint, f"{KEY}.config") or {}

    def recall(self, draft: Draft, given: Options) -> Options:
        """The first run's options, but for those that are given again. Applies `cfg_options`."""
        request = self._request()
        replaced = {key for name, key in _KEYS.items() if getattr(given, name)}
        replaced |= given.cfg_options.keys()
        kept = {k: v for k, v in request.get("cfg_options", {}).items() if k not in replaced}
        for key, value in kept.items():
            _require_data(draft, key, value)
        merged: Any = {
            f.name: getattr(given, f.name) or request.get(f.name) for f in fields(Options)
        }
        options = Options(**merged | dict(cfg_options={**kept, **given.cfg_options}))
        draft.override(options.cfg_options)
        draft.cfg.held_out = held_out.from_checkpoint(self.trained.get("held_out"))
        if type(seed := value_at(self.checkpoint, "meta.seed")) is int:
            draft.adapt("randomness.seed", seed)
        return options

    def _request(self) -> dict[str, Any]:
        if request := value_at(self.checkpoint, f"{KEY}.request"):
            return request
        # Release 0.1.0 kept KEY=VALUE as typed. The values stand in its config, as data.
        command = dict(self.trained.get("command") or {})
        keys = (option.partition("=")[0] for option in command.get("cfg_options", ()))
        return dict(command, cfg_options={key: value_at(self.trained, key) for key in keys})

    def require_same_model(self, draft: Draft) -> None:
        """By its classes, its parts and their named choices. Its weights must then fit too."""
        before = classes_of(self.checkpoint)
        now = draft.get(f"{draft.dataset_key('train')}.metainfo.classes")
        if before and now and before != list(now):
            raise UserError(f"The run had the classes {before}, but the data has {list(now)}.")
        old, new = (_named_choices(cfg.get("model")) for cfg in (self.trained, draft.cfg))
        for key in sorted(old.keys() | new.keys()) if old else ():
            is_comparable = key.endswith(".type") or (key in old and key in new)
            if is_comparable and old.get(key) != new.get(key) and not draft.is_overridden(key):
                raise UserError(
                    f"{self.source} is of another model: its {key} is {old.get(key)}, not "
                    f"{new.get(key)}. Resume with the run's own config, or start a new run from "
                    f"its weights with `cfg_options` load_from={self.source}."
                )

    def bring_best(self, work_dir: Path) -> None:
        """A run that is resumed in another folder keeps its best weights and their score."""
        earlier = self.source.with_name(BEST)
        if is_main_process() and earlier.exists() and not (work_dir / BEST).exists():
            with written_whole(work_dir / BEST) as partial:
                shutil.copy(earlier, partial)


def find_resumption(draft: Draft, resume: bool | Path, work_dir: Path) -> Resumption | None:
    """`resume` is a checkpoint, or True for the last one. No run overwrites another's."""
    own = [_checkpoint_folder(draft, work_dir), work_dir]
    source = work_dirs.last_checkpoint(own[0]) if resume is True else resume or None
    is_in_place = source and source.resolve().parent in [folder.resolve() for folder in own]
    for folder in () if is_in_place else own:
        work_dirs.require_no_checkpoints(folder, resuming=bool(resume))
    if source is None:
        if resume:
            draft.findings.append(f"{work_dir} holds no checkpoint yet, so the run starts afresh.")
        return None
    checkpoint = read_checkpoint(source)
    if "optimizer" not in checkpoint:
        raise UserError(
            f"{source} holds no optimiser state to resume. To start a new run from its weights, "
            f"pass `cfg_options` load_from={source}."
        )
    draft.findings.append(f"Resuming from {source}.")
    return Resumption(source, checkpoint)


def _checkpoint_folder(draft: Draft, work_dir: Path) -> Path:
    """Where mmengine's hook writes."""
    elsewhere = draft.get("default_hooks.checkpoint.out_dir")
    is_local = elsewhere and "://" not in elsewhere and elsewhere != str(absolute(work_dir))
    return Path(elsewhere, absolute(work_dir).name) if is_local else work_dir


def _require_data(draft: Draft, option: str, value: Any) -> None:
    for key, leaf in leaves(value, option) if value not in ({}, [], ()) else [(option, None)]:
        place = ".".join(part for part in key.split(".") if not part.isdecimal())
        is_data = (
            isinstance(leaf, int | float | None)
            or leaf == draft.get(key)
            or (isinstance(leaf, str) and place.endswith(_PLACES_FOR_ANY_TEXT))
            or any(place.endswith(end) and leaf in c for end, c in _PLACES_FOR_CHOICES.items())
        )
        if not (is_data and all(map(str.isidentifier, place.split(".")))):
            raise UserError(
                f"The checkpoint's run had `cfg_options` {option}={value}. Such text could run "
                "code or write files, so it is not taken from a checkpoint. If it is yours, pass "
                "it again."
            )


def _named_choices(model: Any) -> dict[str, str]:
    names = ((key, getattr(value, "__name__", value)) for key, value in leaves(model, "model"))
    return {
        key: name
        for key, name in names
        if isinstance(name, str) and set(key.split(".")).isdisjoint(_MAY_DIFFER)
    }
