"""Makes a checkpoint fit to be passed on: one set of weights, and no place on this machine."""

from collections.abc import Mapping
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from ..stack.config_text import config_text
from .checkpoint_format import KEY

_PLACES = frozenset(
    [
        *("data", "val_data", "images", "val_images", "data_root", "ann_file", "keypoint_file"),
        *("img", "without_images_of", "path", "checkpoint", "load_from", "outfile_prefix"),
    ]
)
_NAMES = ("classes", "skeleton")  # a class may well be called "/m/01g317"


def make_shareable(checkpoint: dict[str, Any]) -> None:
    checkpoint.pop("ema_state_dict", None)  # `state_dict` already holds the averaged weights
    described = checkpoint[KEY] = _without_places(checkpoint[KEY])
    described["config"].update(work_dir=None, load_from=None, resume=False)
    # MMDetection's own inferencer reads this text.
    text = config_text(described["config"])
    checkpoint["meta"] = dict(_without_places(checkpoint["meta"]), cfg=text)
    checkpoint.pop("message_hub", None)


def _without_places(node: Any, key: str = "") -> Any:
    """Each path is reduced to its last name."""
    if key in _NAMES:
        return node
    if isinstance(node, Mapping):
        return {k: _without_places(v, str(k).rpartition(".")[2]) for k, v in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(_without_places(value, key) for value in node)
    if not isinstance(node, str) or "://" in node or "\n" in node:
        return node
    is_absolute = PurePosixPath(node).is_absolute() or PureWindowsPath(node).is_absolute()
    is_place = is_absolute or key in _PLACES or key.endswith("_dir")
    return PureWindowsPath(node).name if is_place else node  # which knows both separators
