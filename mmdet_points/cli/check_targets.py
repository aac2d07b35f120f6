"""The half of `check_data` that needs a config: what its head is taught of the training data."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.dataset import Compose
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from ..datasets.pixels import with_our_loader, write_image
from ..models.ground_truth import GroundTruth
from ..models.heads.base import Coverage
from ..visualization import draw_dots, draw_objects, sheet_of
from . import train, work_dirs
from .adapt_data import dataset_key
from .arguments import parse
from .settings import Settings

MAX_COUNTED_IMAGES, SHEET_IMAGES = 2000, 12


def run(arguments: Namespace) -> None:
    settings = Settings(arguments.config, arguments.cfg_options)
    if not settings.is_ours:
        print(f"{settings.name} is a stock config, whose targets are not checked.")
        return
    flags = parse(["train", arguments.config])
    for name in ("data", "images", "val_data", "val_images"):
        setattr(flags, name, getattr(arguments, name))
    train.configure(settings, flags)
    init_default_scope("mmdet")
    cfg, dataset_cfg = settings.cfg.model, settings.get(dataset_key(settings, "train") or "")
    head = MODELS.build(dict(cfg.bbox_head, train_cfg=cfg.get("train_cfg"), test_cfg=cfg.test_cfg))
    preprocessor, dataset = MODELS.build(cfg.data_preprocessor), DATASETS.build(dataset_cfg)

    def examined(count: int) -> Iterator[tuple[dict[str, Any], GroundTruth, Coverage]]:
        for index in np.unique(np.linspace(0, len(dataset) - 1, count).round().astype(int)):
            item = dataset[index]
            canvas, _ = preprocessor.placement(item["inputs"].shape[1:], training=True)
            item["data_samples"].set_metainfo(dict(pad_shape=canvas))
            truth = GroundTruth.of([item["data_samples"]], torch.device("cpu"), head.reads_ignored)
            yield item, truth, head.coverage(truth)

    np.random.seed(0)
    pictures = [_picture(*sample, dataset.metainfo) for sample in examined(SHEET_IMAGES)]
    out = Path(arguments.out or work_dirs.new_work_dir("check_data") / "samples.jpg")
    write_image(out, sheet_of(pictures, columns=4))
    print(f"Augmented samples are in {out}. Red dots mark the cells that get targets.")

    # Crops move objects from cell to cell, so they are counted in whole images at the test scale.
    resizing = settings.get(f"{dataset_key(settings, 'val')}.pipeline")[1:]
    dataset.pipeline = Compose(with_our_loader([*dataset_cfg.pipeline[:2], *resizing]))
    counts: Counter[str] = Counter()
    for item, _, coverage in examined(MAX_COUNTED_IMAGES):
        objects = len(item["data_samples"].gt_instances)
        lost = dict(unplaced=coverage.has_no_cell, shared=coverage.shares_its_cell)
        counts.update(
            images=1, objects=objects, **{k: int(v[:objects].sum()) for k, v in lost.items()}
        )
    print(
        f"Of the {counts['objects']} objects in {counts['images']} training images, "
        f"{settings.name} loses {counts['shared']} that share a cell with another, and "
        f"{counts['unplaced']} that have no cell or level."
    )


def _picture(
    item: dict[str, Any], truth: GroundTruth, coverage: Coverage, meta: dict[str, Any]
) -> np.ndarray:
    count = len(item["data_samples"].gt_instances)
    labelled = InstanceData(bboxes=truth.boxes[0, :count], labels=truth.labels[0, :count])
    for name, landmarks in truth.landmarks.items():
        points, flags = landmarks[0, :count].split([2, 1], -1)
        labelled[name] = points.where((flags > 0) | (name != "keypoints"), torch.nan)
    camera = None
    if "cuboids" in truth.attributes:
        labelled.cuboids = truth.attributes["cuboids"][0, :count]
        camera = truth.attributes["cameras"][0, 0].numpy()
    image = item["inputs"].permute(1, 2, 0).numpy()
    picture = draw_objects(image, labelled, meta["classes"], meta.get("skeleton"), camera=camera)
    draw_dots(picture, coverage.points * (picture.shape[0] / image.shape[0]), (0, 0, 255))
    return picture
