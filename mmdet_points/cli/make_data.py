from argparse import Namespace

from ..datasets.synthetic import write_dataset
from ..datasets.synthetic_3d import write_scenes


def run(arguments: Namespace) -> None:
    write = write_scenes if arguments.in_3d else write_dataset
    write(arguments.folder, arguments.train, arguments.val, arguments.seed)
    print(f"Wrote {arguments.train} + {arguments.val} labelled images to {arguments.folder}")
