from argparse import Namespace

from ..apis.generation import make_data


def run(arguments: Namespace) -> None:
    make_data(arguments.folder, arguments.train, arguments.val, arguments.seed, arguments.in_3d)
    print(f"Wrote {arguments.train} + {arguments.val} labelled images to {arguments.folder}")
