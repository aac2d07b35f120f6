"""The command line. It imports nothing of ours, so that printing help need not import torch."""

import argparse
from collections.abc import Sequence
from pathlib import Path

_PRECISIONS = ("auto", "fp32", "fp16", "bf16")


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("mmdet_points")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="train a model")
    _add_run_arguments(train)
    _add_validation_arguments(train)
    train.add_argument("--epochs", type=_positive, help="the length of the run")
    train.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="go on from the work directory's last checkpoint, or from this one",
    )
    train.add_argument(
        "--no-compile", action="store_true", help="do not compile or replay the step"
    )
    train.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale a stock config's learning rate to the batch size, as ours always do",
    )

    test = commands.add_parser("test", help="score a checkpoint")
    _add_run_arguments(test)
    test.add_argument("checkpoint", nargs="?")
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
    _add_device(predict)
    predict.add_argument("--precision", choices=_PRECISIONS, default="auto")

    export = commands.add_parser("export", help="write a checkpoint as ONNX")
    export.add_argument("checkpoint")
    export.add_argument("--out", metavar="FILE", default="model.onnx", help="default: %(default)s")
    export.add_argument(
        "--size",
        nargs=2,
        type=_positive,
        metavar=("WIDTH", "HEIGHT"),
        help="of the images; default: that of --image, or of most training images",
    )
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
    return parser.parse_args(argv)


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of one of ours")
    _add_data_arguments(parser)
    parser.add_argument("--batch-size", type=_positive, help="images a step, in each process")
    parser.add_argument("--work-dir", metavar="DIR", help="default: a new one under work_dirs/")
    _add_device(parser)
    parser.add_argument("--precision", choices=_PRECISIONS)
    parser.add_argument("--amp", action="store_true", help="mixed precision for a stock config")
    _add_overrides(parser)
    parser.add_argument("--launcher", choices=("none", "pytorch", "slurm", "mpi"), default="none")
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or mps; default: cuda if there is one, or else cpu"
    )


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=_absolute, metavar="PATH", help="a data set's folder, or its COCO JSON file"
    )
    parser.add_argument(
        "--images", type=_absolute, metavar="DIR", help="default: found near the annotations"
    )


def _add_validation_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--val-data",
        type=_absolute,
        metavar="PATH",
        help="default: found beside --data, or held out of it",
    )
    parser.add_argument(
        "--val-images", type=_absolute, metavar="DIR", help="default: as for --images"
    )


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


def _absolute(text: str) -> str:
    """So that a run can be resumed from another directory."""
    return text and str(Path(text).expanduser().absolute())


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
