from argparse import Namespace

from ..apis import export_onnx
from ..datasets.pixels import read_image
from ..errors import UserError


def run(arguments: Namespace) -> None:
    if not arguments.out.endswith(".onnx"):
        raise UserError(f"--out takes an .onnx file, not {arguments.out}.")
    sample = read_image(arguments.image) if arguments.image else None
    report = export_onnx(arguments.checkpoint, arguments.out, arguments.size, sample)
    print(f"Wrote {arguments.out}. {report}")
