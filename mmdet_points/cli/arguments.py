"""The command line. It imports nothing of ours, so that printing help need not import torch."""

import argparse
from collections.abc import Sequence
from functools import cache
from typing import Any

_PRECISIONS = ("auto", "fp32", "fp16", "bf16")
_CONFIG = "a config file, or the name of one of ours"


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Each flag's value comes under the name of its keyword in Python."""
    parser, _ = _parsers()
    arguments = parser.parse_args(argv)
    if arguments.command == "test":
        named = vars(arguments).pop("checkpoint_option")
        if not (arguments.checkpoint or named):  # a file that stands alone is the checkpoint
            arguments.config, named = None, arguments.config
        arguments.checkpoint = arguments.checkpoint or named
        if not arguments.checkpoint or arguments.checkpoint.endswith(".py"):
            raise SystemExit("error: Name the checkpoint to test: --checkpoint FILE.")
    if "cfg_options" in arguments:
        arguments.cfg_options = _values_of(arguments.cfg_options)
    return arguments


def flags() -> dict[str, str]:
    """By the name of their keyword."""
    actions = (action for command in _parsers()[1].values() for action in command._actions)
    return {action.dest: action.option_strings[0] for action in actions if action.option_strings}


def _values_of(assignments: list[str]) -> dict[str, Any]:
    """Of KEY=VALUE, as MMDetection reads it."""
    from mmengine.config import DictAction

    parsed = argparse.Namespace()
    DictAction([], "values")(None, parsed, assignments)
    return parsed.values


@cache
def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser("mmdet-points")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="train a model")
    train.add_argument("config", help=_CONFIG)
    _add_run_arguments(train)
    train.add_argument("--backbone", metavar="NAME", help="one of timm's, pretrained")
    _add_validation_arguments(train)
    train.add_argument("--epochs", type=_positive, help="the length of the run")
    train.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        type=lambda text: text == "auto" or text,
        metavar="CHECKPOINT",
        help="go on from the work directory's last checkpoint, or from this one",
    )
    train.add_argument(
        "--no-compile", action="store_true", help="do not compile or replay the step"
    )
    train.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate of MMDetection's config to the batch size, as ours always do",
    )

    test = commands.add_parser("test", help="score a checkpoint")
    test.add_argument("config", nargs="?", help=f"{_CONFIG}; default: the checkpoint's")
    test.add_argument("checkpoint", nargs="?")
    _add_run_arguments(test)
    _add_imports(test)
    test.add_argument("--checkpoint", dest="checkpoint_option", metavar="CHECKPOINT")
    test.add_argument(
        "--eval",
        nargs="+",
        metavar="METRIC",
        help="any of bbox, segm, keypoints, kitti and fd; default: all but fd",
    )
    test.add_argument("--tta", action="store_true", help="flip and multi-scale testing")
    test.add_argument("--show-dir", metavar="DIR", help="write pictures of the predictions here")
    test.add_argument(
        "--out",
        metavar="PATH",
        help="write COCO's results (.json), mmdet's (.pkl) or KITTI's (a folder)",
    )
    test.add_argument("--split", help="the split of --data to read, or all; default: val")
    test.add_argument("--no-compile", action="store_true", help="do not replay CUDA graphs")

    predict = commands.add_parser("predict", help="run a checkpoint on images and videos")
    predict.add_argument("checkpoint")
    predict.add_argument(
        "inputs", nargs="+", metavar="input", help="images, videos, folders or patterns"
    )
    predict.add_argument("--out-dir", metavar="DIR", help="default: a new one under work_dirs/")
    predict.add_argument(
        "--calib", metavar="PATH", help="for 3D: a KITTI calibration file, or their folder"
    )
    predict.add_argument("--min-score", type=float, default=0.3, help="default: %(default)s")
    predict.add_argument("--no-pictures", dest="pictures", action="store_false")
    predict.add_argument(
        "--no-heatmaps", dest="heatmaps", action="store_false", help="in the pictures"
    )
    predict.add_argument("--batch-size", type=_positive)
    _add_size(predict)
    _add_imports(predict)
    _add_device(predict)
    predict.add_argument("--precision", choices=_PRECISIONS, default="auto")

    export = commands.add_parser("export", help="write a checkpoint as ONNX")
    export.add_argument("checkpoint")
    export.add_argument("--out", metavar="FILE", default="model.onnx", help="default: %(default)s")
    export.add_argument(
        "--size",
        nargs="+",
        type=_positive,
        metavar="N",
        help="the long side that the network sees; or WIDTH HEIGHT of the images, by default "
        "those of --image or of most training images",
    )
    _add_imports(export)
    export.add_argument(
        "--image", metavar="FILE", help="to check the model on; default: a drawn scene"
    )

    convert = commands.add_parser(
        "convert", help="take over the weights of mmdet or of a paper's authors"
    )
    convert.add_argument("config", help="ours, of the same model")
    convert.add_argument("checkpoint")
    convert.add_argument("--out", metavar="FILE", required=True)
    convert.add_argument(
        "--classes", nargs="+", metavar="NAME", help="default: the checkpoint's, or the paper's"
    )
    _add_overrides(convert)

    check = commands.add_parser(
        "check_data", help="describe a data set, and what a model makes of it"
    )
    check.add_argument("config", nargs="?", default="reppoints_r50_fpn.py")
    _add_data_arguments(check)
    _add_validation_arguments(check)
    check.add_argument("--split", help="default: train and val, and val for the scores below")
    check.add_argument(
        "--out", metavar="FILE", help="for the picture; default: a new one under work_dirs/"
    )
    check.add_argument(
        "--contour-points",
        nargs="+",
        type=_positive,
        metavar="N",
        help="the mask AP that the labels keep as N points",
    )
    check.add_argument(
        "--keypoint-noise",
        nargs="+",
        type=float,
        metavar="PIXELS",
        help="the keypoint AP under this much error",
    )
    _add_overrides(check)

    check_device = commands.add_parser(
        "check_device", help="check and time the fast paths, and each method, on this machine"
    )
    check_device.add_argument("--quick", action="store_true", help="small models, and no compiling")
    check_device.add_argument("--out", metavar="FILE", help="also write the report as JSON")
    _add_device(check_device)

    make_data = commands.add_parser("make_data", help="draw a small labelled data set")
    make_data.add_argument("folder")
    make_data.add_argument("--train", type=_positive, default=600, help="number of images")
    make_data.add_argument("--val", type=_positive, default=60, help="number of images")
    make_data.add_argument(
        "--3d", dest="in_3d", action="store_true", help="street scenes, in KITTI's layout"
    )
    make_data.add_argument("--seed", type=int, default=0)
    return parser, commands.choices


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_arguments(parser)
    parser.add_argument("--batch-size", type=_positive, help="images a step, in each process")
    _add_size(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="default: a new one under work_dirs/")
    _add_device(parser)
    parser.add_argument("--precision", choices=_PRECISIONS)
    parser.add_argument(
        "--amp", action="store_true", help="mixed precision for MMDetection's config"
    )
    _add_overrides(parser)
    parser.add_argument("--launcher", choices=("none", "pytorch", "slurm", "mpi"), default="none")
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def _add_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--size", type=_positive, help="the long side that the network sees")


def _add_imports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers a part of the model",
    )


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or mps; default: cuda if there is one, or else cpu"
    )


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="PATH", help="a data set's folder, or its COCO JSON file")
    parser.add_argument("--images", metavar="DIR", help="default: found near the annotations")


def _add_validation_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--val-data",
        metavar="PATH",
        help="default: found beside --data, or held out of it",
    )
    parser.add_argument("--val-images", metavar="DIR", help="default: as for --images")


def _add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        type=_assignment,
        metavar="KEY=VALUE",
        help="override values of the config",
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def _assignment(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    return text


if __name__ == "__main__":
    parse()
