from argparse import Namespace

from ..apis.prediction import predict
from ..errors import UserError
from .process import keywords_of, set_up_for


def run(arguments: Namespace) -> None:
    set_up_for(arguments)
    out_dir, done, failed = predict(**keywords_of(arguments))
    print(f"The predictions for {done} images are in {out_dir}")
    if failed:
        raise UserError(f"{failed} of the inputs could not be read; predictions.json names them.")
