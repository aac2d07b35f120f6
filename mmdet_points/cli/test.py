from argparse import Namespace

from ..apis import evaluate
from .process import keywords_of, report, set_up_for


def run(arguments: Namespace) -> None:
    set_up_for(arguments)
    evaluate(**keywords_of(arguments), verbose=report())
