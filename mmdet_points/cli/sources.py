"""Points a config's data sets at the files that `--data` leads to."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from mmengine.dist import is_main_process

from ..datasets import Annotations, held_out, read_annotations
from ..datasets.images import Folder
from ..datasets.layout import find_annotations, find_images
from ..datasets.pixels import bit_depth_of
from ..errors import UserError
from .adapt_data import OUR_METRICS, annotations_of, dataset_key, file_of, is_pose_model, tasks_of
from .settings import Settings

HELD_OUT_LIST = "held_out.txt"
_PURPOSES = dict(train="train on", val="validate on", test="test on")
_DEEP_SUFFIXES, _SAMPLED_IMAGES = (".jp2", ".pgm", ".png", ".ppm", ".tif", ".tiff"), 16


def use_for_training(settings: Settings, arguments: Namespace, loops: Sequence[str]) -> None:
    """Validates on images that it holds out of the training file, if there is no other."""
    files = {"train": _use(settings, "train", arguments.data, "train", arguments.images)}
    record, settings.cfg.held_out = settings.cfg.get("held_out"), None
    if "val" in loops:
        images = arguments.val_images or arguments.images
        files["val"] = _use(settings, "val", arguments.val_data or arguments.data, "val", images)
        if files["val"].path.samefile(files["train"].path):
            # A resumed run keeps its split, whatever has been added to the data since.
            is_known = record and held_out.was_chosen_for(files["train"], record)
            record = settings.cfg.held_out = record if is_known else held_out.choose(files["train"])
            for loop in loops:
                _keep_part(settings, loop, files[loop], record["bound"], loop)
        else:
            _keep_apart(settings, files["train"], files["val"])


def use_for_testing(
    settings: Settings, arguments: Namespace, record: held_out.Record | None
) -> None:
    """`record` is the checkpoint's, if its run held images out."""
    split = arguments.split or "val"
    found = _use(
        settings, "test", arguments.data, "val" if split == "all" else split, arguments.images
    )
    if split in ("train", "val") and record and held_out.was_chosen_for(found, record):
        _keep_part(settings, "test", found, record["bound"], split)


def fit_bit_depth(settings: Settings, loops: Sequence[str], known: int | None) -> None:
    """Scales all 16-bit images alike, by the bits that a sample of the first loop's use."""
    found = annotations_of(settings, loops[0])
    keys = [dataset_key(settings, loop) for loop in loops]
    if found is None or settings.get(f"{keys[0]}.type") != "PointCocoDataset":
        return
    folder = Folder(_image_folder(settings, loops[0]))
    deep = [i.file_name for i in found.images if i.file_name.lower().endswith(_DEEP_SUFFIXES)]
    sample = map(folder.find, deep[:: max(len(deep) // _SAMPLED_IMAGES, 1)])
    depth = (
        settings.cfg.get("bit_depth")
        or known
        or bit_depth_of(path for path, _ in filter(None, sample))
    )
    settings.adapt("bit_depth", depth, "the bits that the 16-bit images use")
    for key in keys:
        settings.adapt(f"{key}.bit_depth", depth)


def _image_folder(settings: Settings, loop: str) -> Path:
    return (file_of(settings, loop, "data_prefix.img") or Path()).resolve()


def _keep_apart(settings: Settings, train: Annotations, val: Annotations) -> None:
    """As where a file of all images lies beside one of those for validation."""
    if _image_folder(settings, "train") != _image_folder(settings, "val"):
        return
    own, others = ({image.file_name for image in found.images} for found in (train, val))
    key, shared = dataset_key(settings, "train"), len(own & others)
    if shared and (own <= others or settings.get(f"{key}.type") == "CocoDataset"):
        raise UserError(
            f"{shared} images of {train.path} are also in {val.path}, so its scores would mean "
            "nothing. If they are other images of the same names, pass --val-images DIR."
        )
    if shared:
        settings.adapt(f"{key}.without_images_of", str(val.path))
        settings.findings.append(f"{shared} images are in both, and are not trained on.")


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
    for choice in ("held_out", "without_images_of"):  # a dumped config has those of its own run
        settings.adapt(f"{key}.{choice}", None)
    annotations = annotations_of(settings, loop) or read_annotations(path)
    if not settings.is_overridden(f"{key}.data_prefix.img"):
        settings.adapt(f"{key}.data_prefix.img", f"{images or find_images(annotations, data)}/")
    folder = settings.get(f"{key}.data_prefix.img")
    settings.findings.append(f"To {_PURPOSES[loop]}: {annotations.summary()}, in {folder}")
    return annotations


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
    bound, found = settings.get("held_out.bound"), annotations_of(settings, "train")
    if bound and found and is_main_process():
        marks = zip(found.images, held_out.is_held_out(found, bound), strict=True)
        names = "".join(f"{image.file_name}\n" for image, is_held in marks if is_held)
        Path(settings.cfg.work_dir, HELD_OUT_LIST).write_text(names, "utf-8")
