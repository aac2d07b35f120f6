from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..stack.devices import PRECISIONS

PATHS = ("data", "val_data", "images", "val_images")
_COUNTS = ("epochs", "batch_size", "size")


@dataclass
class Options:
    """What is asked of a run besides its config. `train` says what each means. They hold on any
    machine, so a resumed run takes them over."""

    data: str | Path | None = None
    val_data: str | Path | None = None
    images: str | Path | None = None
    val_images: str | Path | None = None
    epochs: int | None = None
    batch_size: int | None = None
    size: int | None = None
    backbone: str | None = None
    precision: str | None = None
    amp: bool = False
    auto_scale_lr: bool = False
    no_compile: bool = False
    cfg_options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in PATHS:  # absolute, so that a run can be resumed from another directory
            path = getattr(self, name)
            setattr(self, name, str(Path(path).expanduser().absolute()) if path else None)
        for name in _COUNTS:
            if (count := getattr(self, name)) is None:
                continue
            if not isinstance(count, Integral) or count < 1:
                raise UserError(f"`{name}` is a whole number from 1, not {count!r}.")
            setattr(self, name, int(count))
        if not isinstance(self.cfg_options or {}, Mapping):
            raise UserError(f"`cfg_options` is a dict of dotted keys, not {self.cfg_options!r}.")
        if self.precision not in (None, "auto", *PRECISIONS):
            raise UserError(f"`precision` is auto, fp32, fp16 or bf16, not {self.precision!r}.")
        self.cfg_options = {key: _as_data(value) for key, value in (self.cfg_options or {}).items()}


def _as_data(value: Any) -> Any:
    """A config holds text where Python has paths."""
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_as_data, value))
    return fspath(value) if isinstance(value, PathLike) else value
