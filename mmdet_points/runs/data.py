"""From `data`, or from the paths in a config, to a `DataSpec`; and from that back to the config."""

from collections.abc import Sequence
from pathlib import Path

from mmdet.evaluation import CocoMetric
from mmdet.registry import METRICS
from mmengine.dist import is_main_process

from ..datasets import held_out, read_annotations
from ..datasets.layout import find_annotations, find_images
from ..datasets.spec import DataSpec, Part
from ..errors import UserError
from ..evaluation import PointCocoMetric, PointKittiMetric
from ..stack.files import written_whole
from .draft import Draft
from .heads import declared_tasks, is_pose_model, learns_poses
from .options import Options

HELD_OUT_LIST = "held_out.txt"
_PURPOSES = dict(train="train on", val="validate on", test="test on")


def spec_for_training(draft: Draft, options: Options, loops: Sequence[str]) -> DataSpec | None:
    """None where the data is the config's own business."""
    if options.data is None:
        if options.val_data or options.images or options.val_images:
            raise UserError("`val_data`, `images` and `val_images` need `data`.")
        return _configured_spec(draft, loops)
    train, val = _found(draft, "train", options.data, "train", options.images), None
    if "val" in loops:
        data, images = options.val_data or options.data, options.val_images or options.images
        val = _found(draft, "val", data, "val", images)
    spec = DataSpec.for_training(train, val, held_out.from_checkpoint(draft.get("held_out")))
    draft.cfg.held_out = spec.held_out
    return _with_its_parts_set(draft, spec)


def spec_for_testing(
    draft: Draft, options: Options, split: str | None, record: held_out.Record | None
) -> DataSpec | None:
    """`record` is the checkpoint's, if its run held images out."""
    if options.data is None:
        if split or options.images:
            raise UserError("`split` and `images` need `data`.")
        return _configured_spec(draft, ["test"])
    split, record = split or "val", held_out.from_checkpoint(record)
    part = _found(draft, "test", options.data, "val" if split == "all" else split, options.images)
    if split in ("train", "val") and record and held_out.was_chosen_for(part.annotations, record):
        part = part.side(split, record)
    return _with_its_parts_set(draft, DataSpec(dict(test=part)))


def connect(draft: Draft, spec: DataSpec, known_bit_depth: int | None = None) -> None:
    """Scores each loop against its own file, and scales all 16-bit images alike."""
    for loop, part in spec.parts.items():
        if draft.get(f"{loop}_evaluator.type"):
            draft.set(f"{loop}_evaluator.ann_file", str(part.annotations.path))
    if loops := list(filter(draft.has_our_dataset, spec.parts)):
        depth = draft.cfg.get("bit_depth") or int(known_bit_depth or 0) or spec.main.bit_depth()
        draft.set("bit_depth", depth, "the bits that the 16-bit images use")
        for loop in loops:
            draft.set(f"{draft.dataset_key(loop)}.bit_depth", depth)


def images_an_epoch(draft: Draft, spec: DataSpec, loop: str = "train") -> int:
    innermost, *wrappers = draft.dataset_keys(loop)
    count = len(spec.parts[loop].images)
    if subset := draft.get(f"{innermost}.indices"):
        count = abs(subset) if isinstance(subset, int) else len(subset)
    for key in wrappers:
        count *= draft.get(f"{key}.times") or 1
    return count


def write_held_out_list(spec: DataSpec | None, work_dir: Path) -> None:
    if spec and spec.held_out and is_main_process():
        with written_whole(work_dir / HELD_OUT_LIST) as partial:
            names = "".join(f"{image.file_name}\n" for image in spec.parts["val"].images)
            partial.write_text(names, "utf-8")


def _found(draft: Draft, loop: str, data: str | Path, split: str, images: object) -> Part:
    """Points the loop at the files of a split."""
    key, metric = draft.dataset_key(loop), draft.class_at(f"{loop}_evaluator", METRICS)
    is_scorable = metric is CocoMetric or issubclass(metric, PointCocoMetric | PointKittiMetric)
    if key is None or not (loop == "train" or is_scorable):
        raise UserError(
            f"`data` needs {loop}_dataloader.dataset to be a CocoDataset, perhaps inside a "
            "RepeatDataset, ClassBalancedDataset or MultiImageMixDataset, scored by one "
            "CocoMetric. For other configs, set the paths in the config."
        )
    path, keypoints = find_annotations(data, split)
    if path.suffix != ".json" and not draft.has_our_dataset(loop):
        raise UserError(f"{path} is not COCO JSON, which MMDetection's CocoDataset needs.")
    if is_pose_model(draft):
        path = keypoints or path
    elif learns_poses(draft):
        draft.set(f"{key}.keypoint_file", keypoints and str(keypoints))
    draft.set(f"{key}.data_root", str(data if Path(data).is_dir() else path.parent))
    draft.set(f"{key}.ann_file", str(path))
    for choice in ("held_out", "without_images_of"):  # a saved config has those of its own run
        draft.set(f"{key}.{choice}", None)
    if not draft.is_overridden(f"{key}.data_prefix.img"):
        annotations = read_annotations(_path(draft, key, "ann_file"), declared_tasks(draft).learned)
        draft.set(f"{key}.data_prefix.img", f"{images or find_images(annotations, data)}/")
    return _configured(draft, key)


def _configured(draft: Draft, key: str) -> Part:
    tasks = declared_tasks(draft).learned
    annotations = poses = read_annotations(_path(draft, key, "ann_file"), tasks)
    if draft.get(f"{key}.keypoint_file") and learns_poses(draft):
        poses = read_annotations(_path(draft, key, "keypoint_file"), learns_poses(draft))
    others = draft.get(f"{key}.without_images_of")
    others = read_annotations(others, tasks) if others else None
    folder = _path(draft, key, "data_prefix.img")
    return Part(annotations, poses, folder, draft.get(f"{key}.held_out"), others)


def _configured_spec(draft: Draft, loops: Sequence[str]) -> DataSpec | None:
    keys = {loop: key for loop in loops if (key := draft.dataset_key(loop))}
    if not draft.is_ours or loops[0] not in keys:
        return None
    return _reported(draft, DataSpec({loop: _configured(draft, key) for loop, key in keys.items()}))


def _path(draft: Draft, dataset_key: str, entry: str) -> Path:
    root, name = (draft.get(f"{dataset_key}.{key}") or "" for key in ("data_root", entry))
    return Path(root, name)


def _with_its_parts_set(draft: Draft, spec: DataSpec) -> DataSpec:
    for loop, part in spec.parts.items():
        key, others = draft.dataset_key(loop), part.without_images_of
        if (part.held_out or others) and not draft.has_our_dataset(loop):
            problem = f"shares images with {others.path}" if others else "has no validation split"
            raise UserError(
                f"{part.annotations.path} {problem}. For a config of MMDetection's, pass other "
                "images as `val_data`, or their folder as `val_images`."
            )
        draft.set(f"{key}.held_out", part.held_out)
        draft.set(f"{key}.without_images_of", others and str(others.path))
    return _reported(draft, spec)


def _reported(draft: Draft, spec: DataSpec) -> DataSpec:
    for loop, part in spec.parts.items():
        purpose, kept = _PURPOSES[loop], len(part.images)
        draft.findings.append(f"To {purpose}: {part.annotations.summary()}, in {part.folder}")
        if part.held_out:
            draft.findings.append(
                f"That file has no validation split, so {kept} of its images are those to "
                f"{purpose}. The run's {HELD_OUT_LIST} lists the ones for validation."
            )
        elif part.without_images_of:
            shared = len(part.annotations.images) - kept
            draft.findings.append(f"{shared} images are in both splits, and are not trained on.")
    return spec
