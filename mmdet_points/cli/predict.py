from argparse import Namespace

from ..apis.prediction import predict
from ..errors import UserError
from ..stack.devices import choose_device
from ..stack.memory import keep_freed_memory


def run(arguments: Namespace) -> None:
    if choose_device(arguments.device).type == "cpu":
        keep_freed_memory()
    out_dir, done, failed = predict(
        arguments.checkpoint,
        arguments.inputs,
        arguments.out_dir,
        calib=arguments.calib,
        min_score=arguments.min_score,
        pictures=arguments.pictures,
        heatmaps=arguments.heatmaps,
        size=arguments.size,
        batch_size=arguments.batch_size,
        device=arguments.device,
        precision=arguments.precision,
        imports=arguments.imports,
    )
    print(f"The predictions for {done} images are in {out_dir}")
    if failed:
        raise UserError(f"{failed} of the inputs could not be read; predictions.json names them.")
