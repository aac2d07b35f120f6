import shlex
from argparse import Namespace

from ..apis import train
from .process import keywords_of, program, report, set_up_for


def run(arguments: Namespace) -> None:
    set_up_for(arguments)
    shown = report()
    best = shlex.quote(str(train(**keywords_of(arguments), verbose=shown).best))
    shown.say(f"Next: {program()} test {best} --show-dir pictures")
    shown.say(f"  or: {program()} predict {best} PHOTOS")
