"""The commands, one module each. `python -m mmdet_points` and mim both come through `main`."""

import os
import traceback
from collections.abc import Sequence
from importlib import import_module

from ..errors import UserError
from ..stack.devices import is_out_of_memory
from ..stack.memory import exempt_imports_from_collection
from .arguments import parse
from .process import with_flags

TRACEBACK = "MMDET_POINTS_TRACEBACK"


def main(argv: Sequence[str] | None = None) -> None:
    exempt_imports_from_collection()
    arguments = parse(argv)
    try:
        import_module(f"{__name__}.{arguments.command}").run(arguments)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except Exception as error:
        if os.environ.get(TRACEBACK) or (message := _explained(error)) is None:
            raise
        raise SystemExit(f"error: {with_flags(message)}") from None


def _explained(error: Exception) -> str | None:
    """For what the user can mend: the input, the machine or the config. Else it is our fault."""
    if isinstance(error, UserError):
        # A worker's comes with its traceback.
        return str(error).rpartition("UserError: ")[2].strip()
    if is_out_of_memory(error):
        return "The GPU ran out of memory. Pass a smaller --batch-size."
    if isinstance(error, OSError) and error.errno:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    callers = {frame.name for frame in traceback.extract_tb(error.__traceback__)}
    is_refusal = isinstance(error, AssertionError | KeyError | TypeError | ValueError)
    if is_refusal and "build_from_cfg" in callers:
        return f"The config cannot be built: {error} (set {TRACEBACK}=1 to see where)."
    return None
