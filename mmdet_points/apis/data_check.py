"""Describes a data set, what a model makes of it, and how much AP its labels allow.

Each function yields its report a paragraph at a time, since a large set takes minutes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from terminaltables import AsciiTable

from ..datasets import Annotations, read_annotations
from ..datasets.images import checked_images
from ..datasets.layout import find_annotations, find_images
from ..datasets.pixels import require_image_name
from ..errors import UserError
from ..evaluation.bounds import contour_bound, keypoint_bound
from ..evaluation.scoring import Scores, Shapes
from ..geometry.landmarks import LANDMARKS
from ..models.coders.lsnet import MIN_CONTOUR_POINTS
from ..runs import Draft, Options
from ..runs.heads import learns_poses, skeleton_for
from ..stack.outputs import require_writable
from ..tasks import KEYPOINTS, MASKS, Task
from .target_check import check_targets

_SIZE_LIMITS = (32**2, 96**2)  # COCO's, between small, medium and large


def check_data(
    config: str | Path, options: Options, split: str | None = None, out: str | Path | None = None
) -> Iterator[str]:
    """Of one split, or by default of train and val. `out` is for a picture of training samples."""
    if out:
        require_image_name(Path(out))
        require_writable([Path(out)])
    splits, seen = [split] if split else ["train", "val"], set()
    for name in splits:
        data, images = options.data or "", options.images
        if name == "val":
            data, images = options.val_data or data, options.val_images or images
        source = find_annotations(data, name)
        if source in seen:
            continue
        seen.add(source)
        files: list[Annotations] = []
        for path in filter(None, source):
            yield from _described(path, files)
        listed, folder = files[0].images, Path(images or find_images(files[0], data))
        usable = sum(file is not None for file in checked_images(listed, folder))
        yield f"{usable} of its {len(listed)} images are usable, in {folder}\n"
    if "train" in splits:
        yield from check_targets(config, options, out)


def _described(path: Path, files: list[Annotations]) -> Iterator[str]:
    """Also adds what it has read to `files`."""
    try:
        found = read_annotations(path, LANDMARKS)
    except UserError as error:
        found = read_annotations(path)
        yield f"Only a box model can use this file. {error}"
    files.append(found)
    objects, sizes = ~found.crowds, np.digitize(found.areas, _SIZE_LIMITS)
    kinds = dict(
        objects=objects,
        **{n: objects & (sizes == i) for i, n in enumerate(("small", "medium", "large"))},
    )
    kinds |= dict(crowds=found.crowds, masks=list(found.masks), poses=list(found.keypoints))
    counts = [
        np.bincount(found.class_indices[k], minlength=len(found.classes)) for k in kinds.values()
    ]
    rows = [list(row) for row in zip(found.classes, *counts, strict=True)]
    yield f"{found.summary()}\n{AsciiTable([['class', *kinds], *rows]).table}"
    found.problems.report()


def label_bounds(
    config: str | Path,
    options: Options,
    split: str | None = None,
    contour_points: Sequence[int] = (),
    keypoint_noise: Sequence[float] = (),
) -> Iterator[str]:
    """The AP that masks keep as so many points, and poses under so many pixels of error."""
    if min(contour_points or [MIN_CONTOUR_POINTS]) < MIN_CONTOUR_POINTS:
        raise UserError(f"A contour needs at least {MIN_CONTOUR_POINTS} points.")
    path, keypoints = find_annotations(options.data or "", split or "val")
    files: list[Annotations] = []
    if contour_points:
        yield from _described(path, files)
        bound = partial(contour_bound, files[-1], _shapes(files[-1], MASKS, options))
        yield _table("contour points", "mask", contour_points, bound)
    if keypoint_noise:
        yield from _described(keypoints or path, files)
        poses, draft = files[-1], Draft(config, options.cfg_options)
        if not learns_poses(draft):  # a pose config knows COCO's sigmas
            draft = Draft("lsnet_pose_r50_fpn", options.cfg_options)
        shapes = _shapes(poses, KEYPOINTS, options)
        sigmas = skeleton_for(draft, poses)["sigmas"]
        yield f"Sigmas: {sigmas}"
        bound = partial(keypoint_bound, poses, shapes, sigmas=sigmas)
        yield _table("error, pixels", "keypoint", keypoint_noise, bound)


def _shapes(annotations: Annotations, task: Task, options: Options) -> Shapes:
    """Where the file states all sizes, the images need not be there."""
    if task.name not in annotations.labelled:
        raise UserError(f"{annotations.path} has no labels for {task.name}.")
    sizes = [image.size for image in annotations.images]
    if not all(sizes):
        files = checked_images(
            annotations.images, Path(options.images or find_images(annotations, options.data or ""))
        )
        sizes = [file and file.size for file in files]
    return {
        image.id: size[::-1] for image, size in zip(annotations.images, sizes, strict=True) if size
    }


def _table(title: str, kind: str, values: Sequence[float], bound: Callable[..., Scores]) -> str:
    rows = [[title, f"{kind} AP", "AP50", "AP75"]]
    for value in values:
        summary = bound(value).summary
        rows.append(
            [f"{value:g}", *(f"{summary[name]:.3f}" for name in ("mAP", "mAP_50", "mAP_75"))]
        )
    return AsciiTable(rows).table
