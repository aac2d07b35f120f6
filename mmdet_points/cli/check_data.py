from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from terminaltables import AsciiTable

from ..datasets import Annotations, find_split, read_annotations
from ..datasets.images import checked_sizes
from ..errors import UserError
from ..evaluation.bounds import Sizes, contour_bound, keypoint_bound
from ..evaluation.scoring import Scores
from ..geometry.landmarks import LANDMARKS
from ..models.coders.lsnet import MIN_CONTOUR_POINTS
from .adapt_tasks import skeleton_for
from .settings import Settings


def run(arguments: Namespace) -> None:
    if min(arguments.contour_points or [MIN_CONTOUR_POINTS]) < MIN_CONTOUR_POINTS:
        raise UserError(f"A contour needs at least {MIN_CONTOUR_POINTS} points.")
    split = find_split(arguments.data, arguments.split)
    annotations = read_annotations(split.annotations, LANDMARKS)
    poses = read_annotations(split.keypoints or split.annotations, LANDMARKS)
    for found in {annotations.path: annotations, poses.path: poses}.values():
        print(_summary(found))
    if not (arguments.contour_points or arguments.keypoint_noise):
        checked_sizes(annotations.images, split.images)
        print(f"All images in {split.images} are there, at their stated sizes.")

    if counts := arguments.contour_points:
        bound = partial(contour_bound, annotations, _sizes(annotations, "segm", split.images))
        _print_bounds("contour points", "mask", counts, bound)
    if errors := arguments.keypoint_noise:
        sizes = _sizes(poses, "keypoints", split.images)
        sigmas = skeleton_for(Settings(arguments.config, arguments.cfg_options), poses)["sigmas"]
        print(f"Sigmas: {sigmas}")
        bound = partial(keypoint_bound, poses, sizes, sigmas=sigmas)
        _print_bounds("error, pixels", "keypoint", errors, bound)


def _sizes(annotations: Annotations, task: str, folder: Path) -> Sizes:
    """Where the file states all sizes, the images need not be there."""
    if task not in annotations.labelled:
        raise UserError(f"{annotations.path} has no labels for {task}.")
    sizes = [image.size for image in annotations.images if image.size]
    if len(sizes) < len(annotations.images):
        sizes = checked_sizes(annotations.images, folder)
    return {image.id: size[::-1] for image, size in zip(annotations.images, sizes, strict=True)}


def _summary(annotations: Annotations) -> str:
    kinds = (
        np.arange(len(annotations.boxes)),
        list(annotations.masks),
        list(annotations.keypoints),
    )
    counts = [
        np.bincount(annotations.class_indices[k], minlength=len(annotations.classes)) for k in kinds
    ]
    rows = [list(row) for row in zip(annotations.classes, *counts, strict=True)]
    table = AsciiTable([["class", "boxes", "masks", "poses"], *rows]).table
    return f"{annotations.path}: {len(annotations.images)} images\n{table}"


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
