"""What makes one of mmengine's checkpoints ours: a description of the model, as plain data."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ..errors import UserError
from ..stack.weights import read_weights

KEY = "mmdet_points"
FORMAT_VERSION = 1


def describe(config: Mapping[str, Any], dataset_meta: Mapping[str, Any]) -> dict[str, Any]:
    """A config's `request`, the options that began its run, becomes an entry of its own."""
    config = dict(config)
    return plain(
        dict(
            request=config.pop("request", {}),
            format_version=FORMAT_VERSION,
            classes=list(dataset_meta.get("classes", ())),
            skeleton=dataset_meta.get("skeleton"),
            image_size=dataset_meta.get("image_size"),
            config=config,
        )
    )


def plain(value: Any) -> Any:
    """Dicts, lists, tuples, numbers, strings and None. A class or function becomes its name."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return str(value) if isinstance(value, PurePath) else getattr(value, "__name__", repr(value))


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Reads one of our checkpoints, one of stock's, or a bare state dict."""
    content = read_weights(path)
    version = content.get(KEY, {}).get("format_version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade mmdet_points."
        )
    return content if "state_dict" in content else dict(state_dict=content)


def weights_of(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Without the prefix that a distributed wrapper leaves."""
    saved = checkpoint.get("state_dict", checkpoint)
    return {name.removeprefix("module."): values for name, values in saved.items()}


def classes_of(checkpoint: Mapping[str, Any]) -> list[str] | None:
    described = checkpoint.get(KEY) or checkpoint.get("meta", {}).get("dataset_meta", {})
    names = described.get("classes") or checkpoint.get("meta", {}).get("CLASSES")  # mmdet 2's
    return list(names or ()) or None
