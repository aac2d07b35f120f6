"""A config on its way to the Runner.

Four things decide a value. From the strongest: `cfg_options`; the other options, and the facts
about the data and the checkpoint; the user's own files; our adaptations.
"""

import copy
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
from ..models.features import registered_type
from ..stack.devices import choose_device
from .config_files import find_config, load_config, value_at

_LONGEST_OLD_VALUE = 40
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
        self.path: Path | None
        if isinstance(config, Mapping):
            self.path, self.name, self._in_own_files = None, "checkpoint", set[str]()
            self.cfg = Config(dict(config), format_python_code=False)
        else:
            path = self.path = find_config(config)
            self.name, (self.cfg, self._in_own_files) = path.stem, load_config(path)
        val, test = (self.get(f"{loop}_dataloader.dataset.pipeline") for loop in ("val", "test"))
        self.tests_as_it_validates = val == test  # as the files have it
        self._overrides: dict[str, Any] = {}
        self._overridden: set[str] = set()
        self.changes: list[str] = []
        self.findings: list[str] = []  # about the data
        self.override(cfg_options or {})

    def override(self, cfg_options: Mapping[str, Any]) -> None:
        """Nothing changes those keys afterwards."""
        self._overrides.update(cfg_options)
        self._overridden.update(_replaced_keys(cfg_options))
        try:
            self.cfg.merge_from_dict(dict(cfg_options))
        except (KeyError, TypeError) as error:
            raise UserError(f"`cfg_options` do not fit the config: {error}") from error

    def get(self, key: str) -> Any:
        return value_at(self.cfg, key)

    def is_overridden(self, key: str) -> bool:
        return any(_is_within(key, given) for given in self._overridden)

    def replace(self, key: str, value: Any) -> None:
        """As `set`, for a value of which `cfg_options` may have given a part."""
        self.set(key, copy.deepcopy(value))
        self.cfg.merge_from_dict({k: v for k, v in self._overrides.items() if _is_within(k, key)})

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
            was = f"{before} -> " if len(str(before)) <= _LONGEST_OLD_VALUE else ""
            self.changes.append(f"{key}: {was}{value} ({reason})")

    def class_at(self, key: str, registry: Registry) -> type:
        """That of the part which the config describes there, or `object`."""
        return registered_type(dict(type=self.get(f"{key}.type")), registry)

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
