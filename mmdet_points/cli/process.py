"""What a command may do that a library must not: change the process, and speak of flags."""

import os
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..runs.console import Report
from ..stack.devices import choose_device
from ..stack.memory import keep_freed_memory
from .arguments import flags


def set_up_for(arguments: Namespace) -> None:
    if getattr(arguments, "local_rank", None) is not None:
        os.environ.setdefault("LOCAL_RANK", str(arguments.local_rank))
    if choose_device(arguments.device).type == "cpu":
        keep_freed_memory()


def keywords_of(arguments: Namespace) -> dict[str, Any]:
    """Each flag has the name of its keyword."""
    return {k: v for k, v in vars(arguments).items() if k not in ("command", "local_rank")}


def with_flags(message: str) -> str:
    """The library names a keyword in backticks. Here it is a flag."""
    known = flags()
    return re.sub(r"`(\w+)`", lambda match: known.get(match[1], match[0]), message)


def report() -> Report:
    return Report(wording=with_flags)


def program() -> str:
    """As the user can call it."""
    is_script = Path(sys.argv[0]).stem == "mmdet-points"
    return "mmdet-points" if is_script else "python -m mmdet_points"
