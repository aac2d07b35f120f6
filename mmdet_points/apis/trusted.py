"""What a config that came out of a checkpoint may build.

mmengine imports and calls any dotted name, mmcv evaluates the type of an NMS, and some of mmdet's
own types read the files and configs that their arguments name.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS

from ..errors import UserError

_LIBRARIES = ("mmdet.", "mmcv.", "mmengine.")
_PLAIN_MODULES = (
    *(
        f"mmdet.models.{part}."
        for part in ("backbones", "necks", "losses", "task_modules.assigners")
    ),
    *("mmcv.cnn.bricks.", "mmcv.ops."),
)
_PLAIN_TYPES = (
    "FixScaleResize",
    "FixShapeResize",
    "LoadAnnotations",
    "LoadImageFromFile",
    "PackDetInputs",
    "Pad",
    "RandomCenterCropPad",
    "RandomFlip",
    "Resize",
    "ResizeShortestEdge",
    "SyncBN",
    "TestTimeAug",
)
_PLAIN_KEY = re.compile(r"[\w .-]+")
_NMS_KEYS, _NMS_TYPES = ("nms", "nms_cfg"), ("nms", "soft_nms")
# These name files, servers or downloads. A checkpoint brings all of its weights.
_LOADING_KEYS = ("backend_args", "file_client_args", "init_cfg", "pretrained")
_VETTED_KEYS = ("type", "_scope_", *_LOADING_KEYS)


def trusted(node: Any, source: str | Path, key: str | int = "") -> Any:
    """A copy of a model's, pipeline's or TTA config, which loads no other file.

    It may name what we or the user registered, and of the libraries' types only layers, losses,
    assigners and plain transforms. Anything else is a `UserError` that names `source`.
    """
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, list | tuple):
        values = [trusted(value, source, key) for value in node]
        if len(values) == 2 and values[0] in _VETTED_KEYS:  # `dict` would take it for an item.
            raise _not_plain(source, node)
        return values if isinstance(node, list) else tuple(values)
    if not isinstance(node, Mapping):
        raise _not_plain(source, type(node))
    for name in node:
        # The Runner saves a config as Python, and does not escape its keys.
        if not (isinstance(name, int) or (isinstance(name, str) and _PLAIN_KEY.fullmatch(name))):
            raise _not_plain(source, name)
    if not _is_among(node.get("_scope_", "mmdet"), "mmdet"):
        raise _not_plain(source, node["_scope_"])
    if (name := node.get("type")) is not None:
        _require_buildable(name, source, key)
    # `dict` would also take a mapping of two keys for an item, so the vetted keys go last.
    return {
        name: None if name in _LOADING_KEYS else trusted(node[name], source, name)
        for name in sorted(node, key=lambda name: name in _VETTED_KEYS)
    }


def _require_buildable(name: Any, source: str | Path, key: str | int) -> None:
    if key in _NMS_KEYS:
        if not _is_among(name, *_NMS_TYPES):
            raise UserError(f"{source} names the NMS {name!r}, which is not 'nms' or 'soft_nms'.")
        return
    bare = name.removeprefix("mmdet.") if isinstance(name, str) else None
    registries = [r for own in (MODELS, TASK_UTILS, TRANSFORMS) for r in (own, own.parent)]
    modules = [r.module_dict[bare].__module__ for r in registries if bare in r.module_dict]
    if not modules:
        raise UserError(
            f"{source} names the type {name!r}, which is not registered. If it is your own, pass "
            "the module that registers it with `imports`. A checkpoint imports nothing by itself."
        )
    if bare not in _PLAIN_TYPES and any(
        module.startswith(_LIBRARIES) and not module.startswith(_PLAIN_MODULES)
        for module in modules
    ):
        raise UserError(
            f"{source} names the type {name!r}, which is not built from a checkpoint. If it is a "
            "model of MMDetection's, convert it, or use it with its config file."
        )


def _is_among(value: Any, *names: str) -> bool:
    return isinstance(value, str) and value in names


def _not_plain(source: str | Path, value: Any) -> UserError:
    return UserError(
        f"The config in {source} holds {value!r}, which could name code, so it is not built. "
        "Use the weights with a config file of your own."
    )
