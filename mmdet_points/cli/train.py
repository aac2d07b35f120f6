import shlex
from argparse import Namespace

from ..apis import train
from .process import keywords_of, program, report, set_up_for


def run(arguments: Namespace) -> None:
    set_up_for(arguments)
    shown = report()
    trained = train(**keywords_of(arguments), verbose=shown)
    best, config = (shlex.quote(str(path)) for path in (trained.best, trained.config))
    if trained.metrics:
        files = best if trained.is_standalone else f"{config} {best}"
        shown.say(f"Next: {program()} test {files} --show-dir pictures")
    if trained.is_standalone:
        shown.say(f"Next: {program()} predict {best} PHOTOS")
