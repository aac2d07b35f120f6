from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from terminaltables import AsciiTable

from ..datasets import Annotations, read_annotations
from ..datasets.images import checked_images
from ..datasets.layout import find_annotations, find_images
from ..errors import UserError
from ..evaluation.bounds import contour_bound, keypoint_bound
from ..evaluation.scoring import Scores, Shapes
from ..geometry.landmarks import LANDMARKS
from ..models.coders.lsnet import MIN_CONTOUR_POINTS
from . import check_targets
from .adapt_data import tasks_of
from .adapt_tasks import skeleton_for
from .settings import Settings

_SIZE_LIMITS = (32**2, 96**2)  # COCO's, between small, medium and large


def run(arguments: Namespace) -> None:
    arguments.data = arguments.data or "data/coco"
    if arguments.contour_points or arguments.keypoint_noise:
        _print_scores(arguments)
        return
    splits, seen = [arguments.split] if arguments.split else ["train", "val"], set()
    for split in splits:
        data, images = arguments.data, arguments.images
        if split == "val":
            data, images = arguments.val_data or data, arguments.val_images or images
        source = find_annotations(data, split)
        if source not in seen:
            seen.add(source)
            annotations, *_ = map(_described, filter(None, source))
            folder = Path(images or find_images(annotations, data))
            usable = sum(file is not None for file in checked_images(annotations.images, folder))
            print(f"{usable} of its {len(annotations.images)} images are usable, in {folder}\n")
    if "train" in splits:
        check_targets.run(arguments)


def _described(path: Path) -> Annotations:
    try:
        found = read_annotations(path, LANDMARKS)
    except UserError as error:
        found = read_annotations(path)
        print(f"Only a box model can use this file. {error}")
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
    print(f"{found.summary()}\n{AsciiTable([['class', *kinds], *rows]).table}", flush=True)
    found.problems.report()
    return found


def _print_scores(arguments: Namespace) -> None:
    if min(arguments.contour_points or [MIN_CONTOUR_POINTS]) < MIN_CONTOUR_POINTS:
        raise UserError(f"A contour needs at least {MIN_CONTOUR_POINTS} points.")
    path, keypoints = find_annotations(arguments.data, arguments.split or "val")
    if counts := arguments.contour_points:
        annotations = _described(path)
        bound = partial(contour_bound, annotations, _shapes(annotations, "segm", arguments))
        _print_bounds("contour points", "mask", counts, bound)
    if errors := arguments.keypoint_noise:
        poses = _described(keypoints or path)
        settings = Settings(arguments.config, arguments.cfg_options)
        if "keypoints" not in tasks_of(settings):  # a pose config knows COCO's sigmas
            settings = Settings("lsnet_pose_r50_fpn.py", arguments.cfg_options)
        shapes = _shapes(poses, "keypoints", arguments)
        sigmas = skeleton_for(settings, poses)["sigmas"]
        print(f"Sigmas: {sigmas}")
        bound = partial(keypoint_bound, poses, shapes, sigmas=sigmas)
        _print_bounds("error, pixels", "keypoint", errors, bound)


def _shapes(annotations: Annotations, task: str, arguments: Namespace) -> Shapes:
    """Where the file states all sizes, the images need not be there."""
    if task not in annotations.labelled:
        raise UserError(f"{annotations.path} has no labels for {task}.")
    sizes = [image.size for image in annotations.images]
    if not all(sizes):
        files = checked_images(
            annotations.images, Path(arguments.images or find_images(annotations, arguments.data))
        )
        sizes = [file and file.size for file in files]
    return {
        image.id: size[::-1] for image, size in zip(annotations.images, sizes, strict=True) if size
    }


def _print_bounds(
    title: str, kind: str, values: Sequence[float], bound: Callable[..., Scores]
) -> None:
    rows = [[title, f"{kind} AP", "AP50", "AP75"]]
    for value in values:
        summary = bound(value).summary
        rows.append(
            [f"{value:g}", *(f"{summary[name]:.3f}" for name in ("mAP", "mAP_50", "mAP_75"))]
        )
    print(AsciiTable(rows).table)
