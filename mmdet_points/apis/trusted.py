"""What a config that came out of a checkpoint may build.

mmengine imports and calls any dotted name, and some of mmdet's own types evaluate their arguments.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS

from ..errors import UserError

_STOCK_MODULES = (
    *(
        f"mmdet.models.{part}."
        for part in ("backbones", "necks", "losses", "task_modules.assigners")
    ),
    *("mmcv.cnn.bricks.", "mmcv.ops.", "torch.nn."),
)
_STOCK_TRANSFORMS = (
    "FixScaleResize",
    "PackDetInputs",
    "Pad",
    "RandomCenterCropPad",
    "RandomFlip",
    "Resize",
)


def trusted(node: Any, source: str | Path, path: str = "") -> Any:
    """A copy without initialisers, which would load other files. It may name what we or the user
    registered, and of the libraries' types only layers, losses, assigners and plain transforms."""
    if isinstance(node, list | tuple):
        return type(node)(trusted(value, source, path) for value in node)
    if not isinstance(node, Mapping):
        return node
    name = node.get("type")
    is_built = name is not None and path not in (".test_cfg.nms", ".bbox_head.test_cfg.nms")
    if node.get("_scope_", "mmdet") != "mmdet" or (is_built and not _is_trusted(name)):
        raise UserError(
            f"{source} names the type {name!r}, which is not registered, or is not built from a "
            "checkpoint. If it is a stock model, `convert` it or use mmdet's own tools."
        )
    return {
        key: trusted(v, source, f"{path}.{key}") for key, v in node.items() if key != "init_cfg"
    }


def _is_trusted(name: Any) -> bool:
    registries = (MODELS, MODELS.parent, TASK_UTILS, TRANSFORMS)
    found = [
        r.module_dict[name] for r in registries if isinstance(name, str) and name in r.module_dict
    ]
    return bool(found) and all(
        not kind.__module__.startswith(("mmdet.", "mmcv.", "mmengine."))
        or kind.__module__.startswith(_STOCK_MODULES)
        or name in _STOCK_TRANSFORMS
        for kind in found
    )
