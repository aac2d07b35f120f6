"""Points a config's data sets at the files that `--data` leads to."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from mmengine.dist import is_main_process

from ..datasets import Annotations, held_out, read_annotations
from ..datasets.layout import find_annotations, find_images
from ..errors import UserError
from .adapt_data import OUR_METRICS, annotations_of, dataset_key, is_pose_model, tasks_of
from .settings import Settings

HELD_OUT_LIST = "held_out.txt"


def use_for_training(settings: Settings, arguments: Namespace, loops: Sequence[str]) -> None:
    """Validates on images that it holds out of the training file, if there is no other."""
    data = dict(train=arguments.data, val=arguments.val_data or arguments.data)
    files = {loop: _use(settings, loop, data[loop], loop, arguments.images) for loop in loops}
    if "val" in files and files["val"].path.samefile(files["train"].path):
        # A resumed run has its bound already, whatever has been added to the data since.
        settings.cfg.held_out = settings.cfg.get("held_out") or held_out.choose_bound(
            files["train"]
        )
        for loop in loops:
            _keep_part(settings, loop, files[loop], settings.cfg.held_out, loop)
    else:
        settings.cfg.held_out = None


def use_for_testing(settings: Settings, arguments: Namespace, bound: int | None) -> None:
    """`bound` is the checkpoint's, if its run held images out."""
    split = arguments.split or "val"
    found = _use(
        settings, "test", arguments.data, "val" if split == "all" else split, arguments.images
    )
    if split in ("train", "val") and bound and held_out.was_chosen_for(found, bound):
        _keep_part(settings, "test", found, bound, split)


def _use(settings: Settings, loop: str, data: str, split: str, images: str | None) -> Annotations:
    key, metric = dataset_key(settings, loop), settings.get(f"{loop}_evaluator.type")
    if key is None or not (loop == "train" or metric in (*OUR_METRICS, "CocoMetric")):
        raise UserError(
            f"--data needs {loop}_dataloader.dataset to be a CocoDataset, perhaps inside a "
            "RepeatDataset or ClassBalancedDataset, scored by one CocoMetric. For other "
            "configs, set the paths in the config."
        )
    path, keypoints = find_annotations(data, split)
    if path.suffix != ".json" and settings.get(f"{key}.type") == "CocoDataset":
        raise UserError(f"{path} is not COCO JSON, which stock's CocoDataset needs.")
    if is_pose_model(settings):
        path = keypoints or path
    elif "keypoints" in tasks_of(settings):
        settings.adapt(f"{key}.keypoint_file", keypoints and str(keypoints), "--data")
    settings.adapt(f"{key}.data_root", data if Path(data).is_dir() else str(path.parent))
    settings.adapt(f"{key}.ann_file", str(path))
    annotations = annotations_of(settings, loop) or read_annotations(path)
    if not settings.is_overridden(f"{key}.data_prefix.img"):
        settings.adapt(f"{key}.data_prefix.img", f"{images or find_images(annotations, data)}/")
    folder = settings.get(f"{key}.data_prefix.img")
    settings.findings.append(f"To {_PURPOSES[loop]}: {annotations.summary()}, in {folder}")
    return annotations


_PURPOSES = dict(train="train on", val="validate on", test="test on")


def _keep_part(settings: Settings, loop: str, found: Annotations, bound: int, part: str) -> None:
    key = dataset_key(settings, loop)
    if settings.get(f"{key}.type") == "CocoDataset":
        raise UserError(
            f"{found.path} has no validation split. For a stock config, pass --val-data."
        )
    settings.adapt(f"{key}.held_out", dict(bound=bound, part=part))
    count = int((held_out.is_held_out(found, bound) == (part == "val")).sum())
    settings.findings.append(
        f"That file has no validation split, so {count} of its images are those to "
        f"{_PURPOSES[loop]}. The run's {HELD_OUT_LIST} lists the ones for validation."
    )


def record_held_out(settings: Settings) -> None:
    bound, found = settings.cfg.get("held_out"), annotations_of(settings, "train")
    if bound and found and is_main_process():
        marks = zip(found.images, held_out.is_held_out(found, bound), strict=True)
        names = "".join(f"{image.file_name}\n" for image, is_held in marks if is_held)
        Path(settings.cfg.work_dir, HELD_OUT_LIST).write_text(names, "utf-8")
