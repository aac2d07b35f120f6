"""Writes a config as Python in which text stays text.

mmengine's own writer does not escape keys, and its reader fills in any {{template}} in a string.
"""

import keyword
import math
from collections.abc import Mapping
from typing import Any

_WIDTH = 100


def config_text(values: Mapping[str, Any]) -> str:
    return "".join(f"{k} = {_source(v, 0)}\n" for k, v in values.items() if _is_name(k))


def _source(value: Any, depth: int) -> str:
    if isinstance(value, Mapping):
        if all(map(_is_name, value)):
            items = [f"{key}={_source(item, depth + 1)}" for key, item in value.items()]
            return _listed("dict(", items, ")", depth)
        items = [f"{_source(k, 0)}: {_source(item, depth + 1)}" for k, item in value.items()]
        return _listed("{", items, "}", depth)
    if isinstance(value, list | tuple):
        items = [_source(item, depth + 1) for item in value]
        if isinstance(value, tuple):
            return f"({items[0]},)" if len(items) == 1 else _listed("(", items, ")", depth)
        return _listed("[", items, "]", depth)
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
    if value is None or isinstance(value, int):
        return repr(value)
    if hasattr(value, "tolist"):
        return _source(value.tolist(), depth)
    text = f"{value.__module__}.{value.__qualname__}" if callable(value) else str(value)
    return repr(text).replace("{", r"\x7b") if "{{" in text else repr(text)


def _listed(start: str, items: list[str], end: str, depth: int) -> str:
    line, indent = ", ".join(items), "    " * depth
    if "\n" not in line and len(line) < _WIDTH - 4 * depth - 20:  # which leaves room for a key
        return f"{start}{line}{end}"
    return "".join([f"{start}\n", *(f"{indent}    {item},\n" for item in items), indent, end])


def _is_name(key: object) -> bool:
    return isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key)
