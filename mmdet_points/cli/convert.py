from argparse import Namespace

from ..apis import convert_checkpoint
from ..runs import Draft


def run(arguments: Namespace) -> None:
    cfg = Draft(arguments.config, arguments.cfg_options).cfg
    origin = convert_checkpoint(arguments.checkpoint, cfg, arguments.out, arguments.classes)
    print(f"Wrote {arguments.out}, from weights as {origin} save them.")
