from argparse import Namespace

from ..datasets.synthetic import write_dataset


def run(arguments: Namespace) -> None:
    write_dataset(arguments.folder, arguments.train, arguments.val, arguments.seed)
    print(f"Wrote {arguments.train} + {arguments.val} labelled images to {arguments.folder}")
