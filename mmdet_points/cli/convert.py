from argparse import Namespace
from pathlib import Path

from ..apis import convert_checkpoint
from ..errors import UserError
from .settings import Settings


def run(arguments: Namespace) -> None:
    if Path(arguments.out).exists():
        raise UserError(f"{arguments.out} exists already. Name a new file.")
    cfg = Settings(arguments.config, arguments.cfg_options).cfg
    origin = convert_checkpoint(arguments.checkpoint, cfg, arguments.out, arguments.classes)
    print(f"Wrote {arguments.out}, from weights as {origin} save them.")
