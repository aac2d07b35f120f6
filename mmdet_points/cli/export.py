from argparse import Namespace

from ..apis import export_onnx


def run(arguments: Namespace) -> None:
    report = export_onnx(
        arguments.checkpoint, arguments.out, arguments.size, arguments.image, arguments.imports
    )
    print(f"Wrote {arguments.out}. {report}")
