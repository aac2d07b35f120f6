"""Puts one of timm's backbones into a config, and fits what depends on it."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS

from ..errors import UserError
from ..models.backbones import TimmBackbone
from ..models.backbones.timm_backbone import STRIDES
from ..models.backbones.timm_models import describe
from .draft import Draft

BACKBONE = "model.backbone"
_USERS_OPTIONS = ("norm_eval", "drop_path_rate")
_LEAST_BATCH_FOR_STATISTICS = 4  # BatchNorm's are too noisy on fewer images
# A rate that was chosen for random weights would wipe out pretrained ones. DETR takes a tenth.
_PRETRAINED_RATE_SHARE = 0.1


def use_backbone(draft: Draft, name: str | None) -> None:
    """Replaces the backbone with timm's model of that name, pretrained if it has weights.

    Without a name, it only fits the config to a `TimmBackbone` that is there already. Call it once
    the batch size is settled.
    """
    if name is not None:
        _replace(draft, name)
    if draft.is_ours and draft.class_at(BACKBONE, MODELS) is TimmBackbone:
        _fit_input(draft, describe(draft.get(f"{BACKBONE}.name")))
        _fit_neck_and_head(draft)


def _replace(draft: Draft, name: str) -> None:
    if not draft.is_ours:
        raise UserError(
            f"`backbone` is for a PointDetector, and this model is a {draft.get('model.type')}. "
            "Set model.backbone in its config."
        )
    described, old = describe(name), draft.get(BACKBONE) or {}
    if described.tag and "." not in name:
        name = f"{name}.{described.tag}"  # timm's default may change
    init_cfg = _init_cfg(draft, described.has_weights)
    was_pretrained = bool(old.get("init_cfg")) and "type" in old["init_cfg"]
    batch_size = draft.get("train_dataloader.batch_size") or _LEAST_BATCH_FOR_STATISTICS
    keeps_statistics = old.get("norm_eval") or batch_size < _LEAST_BATCH_FOR_STATISTICS
    users = {key: value for key, value in old.items() if draft.is_users(f"{BACKBONE}.{key}")}
    draft.cfg.model.backbone = new = dict(
        type=TimmBackbone.__name__,
        name=name,
        strides=_strides_taken(draft),
        norm_eval=bool(init_cfg and keeps_statistics),
        init_cfg=init_cfg,
    ) | {key: users[key] for key in _USERS_OPTIONS if key in users}

    weights = "pretrained" if init_cfg else "with random weights"
    draft.changes.append(f"{BACKBONE}: {old.get('type')} -> timm's {name}, {weights}")
    if lost := [key for key in users if key not in new]:
        draft.changes.append(f"{BACKBONE}: without {', '.join(lost)}, which timm's does not take")
    if init_cfg and not was_pretrained:
        _slow_down(draft)


def _init_cfg(draft: Draft, has_weights: bool) -> dict[str, Any] | None:
    key = f"{BACKBONE}.init_cfg"
    # A file that names a backbone of its own names that one's weights.
    is_meant = draft.is_overridden if draft.is_users(f"{BACKBONE}.type") else draft.is_users
    if is_meant(f"{key}.checkpoint") and (file := draft.get(f"{key}.checkpoint")):
        return dict(type="Pretrained", checkpoint=file)
    is_declined = is_meant(key) and draft.get(key) is None
    return dict(type="Pretrained") if has_weights and not is_declined else None


def _slow_down(draft: Draft) -> None:
    """The trunk alone: the layers that follow it in the backbone start from random weights."""
    key = "optim_wrapper.paramwise_cfg"
    rate = "optim_wrapper.optimizer.lr"
    if draft.get(rate) and not (draft.is_users(rate) or draft.get(key)):
        shares = {"backbone.trunk": dict(lr_mult=_PRETRAINED_RATE_SHARE)}
        draft.adapt(key, dict(custom_keys=shares), "the recipe's rate is for random weights")


def _fit_input(draft: Draft, described: Any) -> None:
    key = "model.data_preprocessor"
    draft.adapt(f"{key}.bgr_to_rgb", True)
    order = 1 if draft.get(f"{key}.bgr_to_rgb") else -1
    for name, values in dict(mean=described.mean, std=described.std).items():
        draft.adapt(f"{key}.{name}", [round(255 * value, 4) for value in values[::order]])


def _fit_neck_and_head(draft: Draft) -> None:
    if draft.get("model.neck") is None:
        # An hourglass is its own neck, and gives a map of stride 4 for each stack.
        draft.adapt("model.neck", dict(type="DLAUpNeck", deformable=False), "to reach stride 4")
        if draft.get("model.bbox_head.num_stacks"):
            draft.adapt("model.bbox_head.num_stacks", 1, "the neck gives one map")
    if draft.get(f"{BACKBONE}.strides") is None:
        draft.cfg.model.backbone.strides = _strides_taken(draft)
    for part in ("neck", "bbox_head"):
        draft.adapt(f"model.{part}.in_channels", None)  # it then follows the part before it


def _strides_taken(draft: Draft) -> list[int]:
    """Those that the config states, or else the coarsest, as many as its neck takes."""
    stated = list(draft.get(f"{BACKBONE}.strides") or ())
    if stated and stated == sorted(set(stated)):  # MMDetection's backbones state each stage's step
        return stated
    for key in ("model.neck.in_channels", f"{BACKBONE}.out_indices"):
        if isinstance(levels := draft.get(key), Sequence):
            return list(STRIDES[-len(levels) :])
    return list(STRIDES[1:] if draft.get("model.neck.type") == "MatrixNeck" else STRIDES)
