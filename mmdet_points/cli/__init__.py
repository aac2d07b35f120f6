"""The commands, one module each. `python -m mmdet_points` and mim both come through `main`."""

from collections.abc import Sequence
from importlib import import_module

from ..errors import UserError
from .arguments import parse


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse(argv)
    try:
        import_module(f"{__name__}.{arguments.command}").run(arguments)
    except UserError as error:
        raise SystemExit(f"error: {error}") from None
