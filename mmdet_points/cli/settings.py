"""A config on its way to the Runner: the user's overrides first, then our adaptations."""

import ast
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from ..errors import UserError
from ..stack.devices import choose_device
from ..stack.files import SHIPPED_CONFIGS


class Settings:
    def __init__(self, config: str, overrides: list[str], device: str | None = None) -> None:
        self.device = choose_device(device)
        self.path = _find_config(config)
        self.name = self.path.stem
        try:
            loaded = Config.fromfile(self.path)
        except Exception as error:  # it is a program of the user's
            raise UserError(
                f"{self.path} cannot be loaded: {type(error).__name__}: {error}"
            ) from error
        # The Runner writes it into the work directory, where the user's own file may lie.
        # Formatting it would take seconds, at the start and for every checkpoint.
        dumped_as = f"{self.name}_as_run.py"
        self.cfg = Config(loaded._cfg_dict, loaded.text, dumped_as, format_python_code=False)
        self.overrides: dict[str, Any] = {}
        self.changes: list[str] = []
        self.findings: list[str] = []  # about the data
        self.override(overrides)

    def override(self, assignments: list[str]) -> None:
        """Applies KEY=VALUE strings as mmdet's --cfg-options does. Nothing adapts those keys."""
        parsed = Namespace()
        DictAction([], "values")(None, parsed, assignments)
        self.overrides.update(parsed.values)
        try:
            self.cfg.merge_from_dict(parsed.values)
        except (KeyError, TypeError) as error:
            raise UserError(f"--cfg-options do not fit the config: {error}") from error

    def get(self, key: str) -> Any:
        node: Any = self.cfg
        for part in key.split("."):
            node = node.get(part) if hasattr(node, "get") else None
        return node

    def is_overridden(self, key: str) -> bool:
        return any(f"{key}.".startswith(f"{given}.") for given in self.overrides)

    def is_stated(self, key: str) -> bool:
        """Whether the config's own file, as opposed to its bases, gives this key a plain value."""
        statements = ast.parse(self.path.read_bytes()).body if self.path.suffix == ".py" else []
        return any(
            key in _stated_keys(ast.unparse(target).removeprefix("_base_."), statement.value)
            for statement in statements
            if isinstance(statement, ast.Assign)
            for target in statement.targets
        )

    def is_users(self, key: str) -> bool:
        """Whether --cfg-options or a config file of the user's own gives it."""
        is_shipped = self.path.resolve().parent == SHIPPED_CONFIGS.resolve()
        return self.is_overridden(key) or (self.is_stated(key) and not is_shipped)

    def adapt(self, key: str, value: Any, reason: str | None = None) -> None:
        """Sets a value unless the user has. A change with a reason is logged."""
        before = self.get(key)
        if self.is_overridden(key) or before == value:
            return
        *parents, leaf = key.split(".")
        node = self.cfg._cfg_dict
        for part in parents:
            if node.get(part) is None:
                node[part] = {}
            node = node[part]
        node[leaf] = value
        if reason:
            self.changes.append(f"{key}: {before} -> {value} ({reason})")

    def add_hook(self, name: str, **options: Any) -> None:
        hooks = [hook for hook in self.cfg.get("custom_hooks") or [] if hook["type"] != name]
        self.cfg.custom_hooks = [*hooks, dict(type=name, **options)]

    @property
    def is_ours(self) -> bool:
        return self.get("model.type") == "PointDetector"


def _stated_keys(key: str, value: ast.expr) -> Iterator[str]:
    if isinstance(value, ast.Constant):
        yield key
    for keyword in value.keywords if isinstance(value, ast.Call) else ():
        yield from _stated_keys(f"{key}.{keyword.arg}", keyword.value)


def _find_config(name: str) -> Path:
    path = Path(name)
    if not path.is_file() and path.parent in (Path(), Path("configs")):
        path = SHIPPED_CONFIGS / f"{path.name.removesuffix('.py')}.py"
    if path.is_file():
        return path
    shipped = ", ".join(sorted(path.name for path in SHIPPED_CONFIGS.glob("*.py")))
    raise UserError(f"There is no config {name}. Those that come with the package are {shipped}.")
