"""A config on its way to the Runner.

Four things decide a value. From the strongest: `cfg_options`; the other options, and the facts
about the data and the checkpoint; the user's own files; our adaptations.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import DATASETS, HOOKS, MODELS
from mmengine.config import Config
from mmengine.registry import Registry

from ..datasets import PointCocoDataset
from ..errors import UserError
from ..models.detectors import PointDetector
from ..stack.devices import choose_device
from .config_files import find_config, load_config, value_at

_WRAPPERS = ("RepeatDataset", "ClassBalancedDataset", "MultiImageMixDataset")


class Draft:
    """`config` is a file, the name of one of ours, or values that no user has written."""

    def __init__(
        self,
        config: str | Path | Mapping[str, Any],
        cfg_options: Mapping[str, Any] | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        self.device = choose_device(device)
        if isinstance(config, Mapping):
            self.name, self._in_own_files = "checkpoint", set[str]()
            self.cfg = Config(dict(config), format_python_code=False)
        else:
            path = find_config(config)
            self.name, (self.cfg, self._in_own_files) = path.stem, load_config(path)
        self._overridden: set[str] = set()
        self.changes: list[str] = []
        self.findings: list[str] = []  # about the data
        self.override(cfg_options or {})

    def override(self, cfg_options: Mapping[str, Any]) -> None:
        """Nothing changes those keys afterwards."""
        self._overridden.update(_replaced_keys(cfg_options))
        try:
            self.cfg.merge_from_dict(dict(cfg_options))
        except (KeyError, TypeError) as error:
            raise UserError(f"`cfg_options` do not fit the config: {error}") from error

    def get(self, key: str) -> Any:
        return value_at(self.cfg, key)

    def is_overridden(self, key: str) -> bool:
        return any(_is_within(key, given) for given in self._overridden)

    def has_override_in(self, key: str) -> bool:
        return any(_is_within(given, key) for given in self._overridden)

    def is_users(self, key: str) -> bool:
        """Whether the user gave this value or a part of it, in a file or in `cfg_options`."""
        is_in_a_file = any(_is_within(given, key) for given in self._in_own_files)
        return is_in_a_file or self.is_overridden(key) or self.has_override_in(key)

    def adapt(self, key: str, value: Any, reason: str | None = None) -> None:
        """Sets a value unless the user has. A change with a reason is reported."""
        if not self.is_users(key):
            self.set(key, value, reason)

    def set(self, key: str, value: Any, reason: str | None = None) -> None:
        """For an option or a fact, to which only `cfg_options` do not yield."""
        before = self.get(key)
        if self.is_overridden(key) or before == value:
            return
        *parents, leaf = key.split(".")
        node = self.cfg._cfg_dict
        for part in parents:
            if value_at(node, part) is None:
                node[part] = {}
            node = value_at(node, part)
        node[leaf] = value
        if reason:
            self.changes.append(f"{key}: {before} -> {value} ({reason})")

    def class_at(self, key: str, registry: Registry) -> type:
        """That of the part which the config describes there, or `object`."""
        named = self.get(f"{key}.type")
        found = registry.get(named) if isinstance(named, str) else named
        return found if isinstance(found, type) else object

    def hook(self, name: str) -> Any:
        """The settings of the hook of that registered name, or of its subclass. If the config has
        neither, it gains one."""
        hooks = self.cfg.custom_hooks = list(self.cfg.get("custom_hooks") or ())
        keys = [f"custom_hooks.{index}" for index in range(len(hooks))]
        keys += [f"default_hooks.{role}" for role in self.cfg.get("default_hooks") or ()]
        for key in keys:
            if issubclass(self.class_at(key, HOOKS), HOOKS.get(name)):
                return self.get(key)
        self.cfg.custom_hooks = [*hooks, dict(type=name)]
        return self.cfg.custom_hooks[-1]

    @property
    def is_ours(self) -> bool:
        return issubclass(self.class_at("model", MODELS), PointDetector)

    def dataset_keys(self, loop: str) -> list[str]:
        """Where the config describes a loop's data set and its wrappers, innermost first."""
        keys = [f"{loop}_dataloader.dataset"]
        while self.class_at(keys[0], DATASETS).__name__ in _WRAPPERS:
            keys.insert(0, f"{keys[0]}.dataset")
        return keys

    def dataset_key(self, loop: str) -> str | None:
        """That of the innermost, if it is of a kind whose files we can read."""
        key = self.dataset_keys(loop)[0]
        is_coco = self.class_at(key, DATASETS).__name__ == "CocoDataset"
        return key if is_coco or self.has_our_dataset(loop) else None

    def has_our_dataset(self, loop: str) -> bool:
        return issubclass(self.class_at(self.dataset_keys(loop)[0], DATASETS), PointCocoDataset)

    def pipeline_keys(self, loop: str) -> list[str]:
        """In the order in which they run."""
        keys = (f"{key}.pipeline" for key in self.dataset_keys(loop))
        return [key for key in keys if self.get(key)]


def _is_within(key: str, parent: str) -> bool:
    return f"{key}.".startswith(f"{parent}.")


def _replaced_keys(cfg_options: Mapping[str, Any]) -> Iterator[str]:
    """A dict is merged, so it replaces only the entries that it has."""
    for key, value in cfg_options.items():
        if isinstance(value, Mapping) and not value.get("_delete_"):
            yield from (f"{key}.{inner}" for inner in _replaced_keys(value))
        else:
            yield key
