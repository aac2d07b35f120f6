"""Makes a config complete: after this, `Runner.from_cfg` needs nothing else."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import broadcast_object_list

from ..datasets.sizing import at_size
from ..datasets.spec import DataSpec
from ..engine.checkpoint_format import KEY, classes_of
from ..errors import UserError
from ..models.backbones import TimmBackbone
from ..stack.devices import resolve_precision
from ..stack.weights import drop_pretrained
from . import classes, data, heads, loaders, schedule
from .backbones import use_backbone
from .config_files import value_at
from .draft import Draft
from .options import Options

_OUR_HOOKS = ("CompileHook", "PointCheckpointHook", "EpochSeedHook", "SyncBuffersHook")
_FILES = ("data_root", "ann_file", "data_prefix.img", "keypoint_file", "held_out")
_NORMALISATION = ("mean", "std", "bgr_to_rgb", "pad_with_mean")


def prepared_for_training(config: str | Path, device: str | None = None, **options: Any) -> Draft:
    """What `train` would run with these keywords. It writes nothing."""
    given = Options(**options)
    draft = Draft(config, given.cfg_options, device)
    prepare_training(draft, given)
    return draft


def prepare_training(draft: Draft, options: Options) -> DataSpec | None:
    cfg = draft.cfg
    loops = [loop for loop in ("train", "val") if cfg.get(f"{loop}_dataloader")]
    if "train" not in loops:
        raise UserError(f"{draft.name} has no train_dataloader.")
    spec = data.spec_for_training(draft, options, loops)
    _use_options(draft, options, "train")
    if spec is not None:
        heads.fit_to_data(draft, spec)
        _fit_to_spec(draft, spec)
    _use_size(draft, options.size, spec, [*loops, "test"])
    if "val" in loops:
        _test_as_validated(draft, has_new_data=options.data is not None)
    schedule.fit(draft, options, data.images_an_epoch(draft, spec) if spec else None)
    _add_hooks(draft, options)
    loaders.batch_for_scoring(draft, "val")
    loaders.fit_loaders(draft, spec, loops)
    if draft.get("randomness.seed") is None:
        seeds = [random.SystemRandom().randrange(2**31)]
        broadcast_object_list(seeds)
        cfg.randomness = dict(cfg.get("randomness") or {}, seed=seeds[0])
    if cfg.get("load_from"):
        drop_pretrained(cfg.model)
    for spent in ("recipe", "command"):  # with a recipe, the saved config would adapt again
        cfg.pop(spent, None)
    return spec


def prepare_testing(
    draft: Draft, options: Options, checkpoint: Mapping[str, Any], split: str | None
) -> DataSpec | None:
    """All but the evaluators' choice and the loader's workers."""
    trained = value_at(checkpoint, f"{KEY}.config") or {}
    backbone = value_at(checkpoint, f"{KEY}.request.backbone")
    if backbone and draft.get("model.backbone.type") != TimmBackbone.__name__:
        use_backbone(draft, backbone)
        draft.changes = [f"model.backbone: {backbone} (the checkpoint's)"]  # the rest is training's
    _use_options(draft, options, "test")
    drop_pretrained(draft.cfg.model)
    heads.fit_to_checkpoint(draft, trained)
    for name in _NORMALISATION if draft.is_ours else ():  # a converted checkpoint has its own
        key = f"model.data_preprocessor.{name}"
        if (value := value_at(trained, key)) is not None:
            draft.set(key, value, "the checkpoint's")
    if draft.is_ours and options.no_compile:
        draft.set("model.cuda_graphs", False)
    spec = data.spec_for_testing(draft, options, split, trained.get("held_out"))
    if spec is not None:
        _fit_to_spec(draft, spec, trained, classes_of(checkpoint))
    _use_size(draft, options.size or value_at(checkpoint, f"{KEY}.request.size"), spec, ["test"])
    return spec


def _fit_to_spec(
    draft: Draft,
    spec: DataSpec,
    trained: Mapping[str, Any] | None = None,
    known_classes: Sequence[str] | None = None,
) -> None:
    heads.share_tasks(draft, spec)
    classes.fit_classes(draft, spec, known_classes)
    data.connect(draft, spec, value_at(trained, "bit_depth"))
    if draft.is_ours:
        classes.fit_limits(draft, spec, trained or {})


def _use_options(draft: Draft, options: Options, loop: str) -> None:
    if options.batch_size:
        draft.set(f"{loop}_dataloader.batch_size", options.batch_size, "`batch_size`")
    if options.backbone or draft.is_ours:
        use_backbone(draft, options.backbone)
    if draft.is_ours:
        if options.precision:
            draft.set("model.precision", options.precision, "`precision`")
        return
    precision = options.precision or ("fp16" if options.amp else "fp32")
    dtype = resolve_precision(precision, draft.device, training=False)
    if dtype == torch.float32:
        return
    if draft.device.type != "cuda" or (loop == "test" and dtype != torch.float16):
        raise UserError(
            "A config of MMDetection's needs a GPU for mixed precision, and tests only in fp16."
        )
    if loop == "train":
        draft.set("optim_wrapper.type", "AmpOptimWrapper", "mixed precision")
        draft.set("optim_wrapper.dtype", str(dtype).removeprefix("torch."))
    else:
        draft.set("test_cfg.fp16", True, "mixed precision")


def _use_size(draft: Draft, size: int | None, spec: DataSpec | None, loops: Sequence[str]) -> None:
    if size is None:
        return
    image_size = spec.main.usual_size() if spec else None
    pipelines = {loop: draft.pipeline_keys(loop) for loop in loops} | dict(tta=["tta_pipeline"])
    steps = {
        loop: [step for key in keys for step in draft.get(key) or ()]
        for loop, keys in pipelines.items()
    }
    scored = steps.get("val") or steps.get("test")
    for loop, keys in pipelines.items():
        resized = at_size(steps[loop], size, image_size, scored) if steps[loop] else []
        for key in keys if resized else ():  # a wrapper's steps follow those of its data set
            count = len(resized) if key == keys[-1] else len(draft.get(key))
            draft.replace(key, resized[:count])
            del resized[:count]
    draft.changes.append(f"the long side that the network sees: {size} (`size`)")


def _test_as_validated(draft: Draft, has_new_data: bool) -> None:
    """So that the saved config, and the checkpoints, test and predict as the run validates. A test
    set or pipeline of the user's own stays."""
    val, test = draft.dataset_key("val"), draft.dataset_key("test")
    if not (val and test and (draft.is_ours or has_new_data)):
        return
    if draft.tests_as_it_validates or not draft.is_users(f"{test}.pipeline"):
        draft.replace(f"{test}.pipeline", draft.get(f"{val}.pipeline"))
    of_the_set, of_the_scores = ["metainfo", "bit_depth"], ["predicted"]
    is_own_set = draft.is_users(f"{test}.ann_file") and not has_new_data
    if not (is_own_set or draft.is_overridden(f"{test}.ann_file")):
        of_the_set += _FILES
        of_the_scores += ["ann_file", "keypoint_file"]
    for name in of_the_set:
        draft.replace(f"{test}.{name}", draft.get(f"{val}.{name}"))
    if (metric := draft.get("test_evaluator.type")) and metric == draft.get("val_evaluator.type"):
        for name in of_the_scores:
            draft.replace(f"test_evaluator.{name}", draft.get(f"val_evaluator.{name}"))


def _add_hooks(draft: Draft, options: Options) -> None:
    """A list of the user's own has replaced ours. MMDetection's configs get safe checkpoints."""
    writer = draft.get("default_hooks.checkpoint") or {}
    if writer.get("type") == "CheckpointHook" and "://" not in (writer.get("out_dir") or ""):
        draft.set("default_hooks.checkpoint.type", "AtomicCheckpointHook")
    for name in _OUR_HOOKS if draft.is_ours else ["PointCheckpointHook"]:
        draft.hook(name)
    if draft.is_ours and options.no_compile:
        draft.hook("CompileHook").plain = True
    if draft.is_ours and (options.batch_size or draft.is_users("train_dataloader.batch_size")):
        draft.hook("CompileHook").setdefault("may_split", False)
