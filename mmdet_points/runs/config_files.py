"""Loads a config, and finds out which of its values are the user's own.

A config is a program, so its text does not tell. Instead, each number and string of a published
file is marked as that file is loaded. A mark travels with its value through the user's files, and
whatever comes out unmarked is the user's, however they wrote it.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mmdet
from mmengine.config import Config

from ..errors import UserError
from ..stack.files import SHIPPED_CONFIGS

BY_NAME = "mmdet_points::"
RECIPE_KEYS = dict(
    lr="optim_wrapper.optimizer.lr",
    epochs="train_cfg.max_epochs",
    warmup_steps="param_scheduler.warmup_steps",
)
"""Where the entries of a `recipe` take effect."""

_MARKED = {kind: type(f"Published{kind.__name__}", (kind,), {}) for kind in (int, float, str)}
_PLAIN = {marked: kind for kind, marked in _MARKED.items()}


def find_config(name: str | Path) -> Path:
    """A file, or the name of one that comes with the package."""
    path = Path(name).expanduser()
    if not path.is_file() and path.parent in (Path(), Path("configs")):
        path = _shipped(path.name)
    if path.is_file():
        return path
    shipped = ", ".join(sorted(path.name for path in SHIPPED_CONFIGS.glob("*.py")))
    raise UserError(f"There is no config {name}. Those that come with the package are {shipped}.")


def load_config(path: Path) -> tuple[Config, set[str]]:
    """Also gives the dotted keys of the user's own values."""
    read_file, find_base = Config._file2dict, Config._get_cfg_path
    constants: set[tuple[str, bool | None]] = set()  # which cannot carry a mark

    def read_and_mark(filename: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        values, *rest = read_file(filename, *args, **kwargs)
        if _is_published(Path(filename)):
            constants.update((key, v) for key, v in leaves(values) if _is_constant(v))
            return _mapped(values, _marked), *rest
        _mark_own_recipe(values)
        return values, *rest

    def find_base_by_name(base: str, filename: str) -> tuple[str, str | None]:
        if base.startswith(BY_NAME):
            return str(_shipped(base.removeprefix(BY_NAME))), None
        return find_base(base, filename)

    try:
        # mmengine calls these by the name of its class, so a subclass would not be asked.
        with patch.multiple(Config, _file2dict=read_and_mark, _get_cfg_path=find_base_by_name):
            loaded = Config.fromfile(path)
    except Exception as error:  # it is a program of the user's
        raise UserError(f"{path} cannot be loaded: {type(error).__name__}: {error}") from error
    own = {
        key
        for key, value in leaves(loaded._cfg_dict)
        if type(value) not in _PLAIN and not (_is_constant(value) and (key, value) in constants)
    }
    # Formatting it would take seconds, at the start and for every checkpoint.
    return Config(_mapped(loaded._cfg_dict, _unmarked), format_python_code=False), own


def leaves(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """All that is no dict, list or tuple, by its dotted key."""
    if not isinstance(node, Mapping | list | tuple):
        yield key, node
        return
    for name, child in node.items() if isinstance(node, Mapping) else enumerate(node):
        yield from leaves(child, f"{key}.{name}" if key else str(name))


def value_at(node: Any, key: str) -> Any:
    """None where the dotted key leads nowhere."""

    def child(node: Any, part: str) -> Any:
        if isinstance(node, list | tuple) and part.isdecimal() and int(part) < len(node):
            return node[int(part)]
        return node.get(part) if hasattr(node, "get") else None

    return reduce(child, key.split("."), node)


def _shipped(name: str) -> Path:
    return SHIPPED_CONFIGS / f"{name.removesuffix('.py')}.py"


def _is_published(path: Path) -> bool:
    """Ours are known by their text, as a clone or a copy has them too."""
    twins = (SHIPPED_CONFIGS / folder / path.name for folder in ("", "_base_"))
    return path.resolve().is_relative_to(Path(mmdet.__file__).parent.resolve()) or any(
        twin.is_file() and twin.read_text("utf-8") == path.read_text("utf-8") for twin in twins
    )


def _mark_own_recipe(values: dict[str, Any]) -> None:
    """By giving a value in its `recipe` too, a user's file asks for it to be adapted."""
    if "command" in values:  # release 0.1.0 saved adapted configs with their recipe
        return
    for name, key in RECIPE_KEYS.items():
        stated = value_at(values, f"recipe.{name}")
        if type(stated) in _MARKED:
            values["recipe"][name] = _marked(stated)
            if value_at(values, key) == stated:
                parent, _, leaf = key.rpartition(".")
                value_at(values, parent)[leaf] = _marked(stated)


def _is_constant(value: Any) -> bool:
    return value is None or isinstance(value, bool)


def _marked(value: Any) -> Any:
    return _MARKED[type(value)](value) if type(value) in _MARKED else value


def _unmarked(value: Any) -> Any:
    return _PLAIN[type(value)](value) if type(value) in _PLAIN else value


def _mapped(node: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(node, Mapping):
        return {_unmarked(key): _mapped(child, change) for key, child in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(_mapped(child, change) for child in node)
    return change(node)
