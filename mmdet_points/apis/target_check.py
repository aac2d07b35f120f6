"""The half of `check_data` that needs a config: what its head is taught of the training data."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.dataset import Compose
from mmengine.registry import init_default_scope

from ..datasets.pixels import with_our_loader, write_image
from ..models.ground_truth import GroundTruth
from ..models.heads.base import Coverage
from ..runs import Draft, Options, work_dirs
from ..runs.preparing import prepare_training
from ..stack.outputs import require_writable
from ..stack.process import process_state_kept
from ..visualization import draw_dots, draw_truth, sheet_of

MAX_COUNTED_IMAGES, SHEET_IMAGES = 2000, 12


def check_targets(config: str | Path, options: Options, out: str | Path | None) -> Iterator[str]:
    draft = Draft(config, options.cfg_options)
    if not draft.is_ours:
        yield f"{draft.name} is a config of MMDetection's, whose targets are not checked."
        return
    prepare_training(draft, options)
    with process_state_kept():
        init_default_scope("mmdet")
        lines = list(_checked(draft, out))
    yield from lines


def _checked(draft: Draft, out: str | Path | None) -> Iterator[str]:
    cfg, dataset_cfg = draft.cfg.model, draft.get(draft.dataset_keys("train")[0])
    model = MODELS.build(cfg)  # whole, since the head may take its channels from the neck
    head, preprocessor, dataset = (
        model.bbox_head,
        model.data_preprocessor,
        DATASETS.build(dataset_cfg),
    )

    def examined(count: int) -> Iterator[tuple[dict[str, Any], GroundTruth, Coverage]]:
        for index in np.unique(np.linspace(0, len(dataset) - 1, count).round().astype(int)):
            item = dataset[index]
            canvas, _ = preprocessor.placement(item["inputs"].shape[1:], training=True)
            item["data_samples"].set_metainfo(dict(pad_shape=canvas))
            truth = GroundTruth.of([item["data_samples"]], torch.device("cpu"), head.reads_ignored)
            yield item, truth, head.coverage(truth)

    np.random.seed(0)
    pictures = [_picture(*sample, dataset.metainfo) for sample in examined(SHEET_IMAGES)]
    out = Path(out or work_dirs.new_work_dir("check_data") / "samples.jpg")
    require_writable(
        [out], (Path(dataset.get_data_info(i)["img_path"]) for i in range(len(dataset)))
    )
    write_image(out, sheet_of(pictures, columns=4))
    yield f"Augmented samples are in {out}. Red dots mark the cells that get targets."

    # Crops move objects from cell to cell, so they are counted in whole images at the test scale.
    resizing = draft.get(draft.pipeline_keys("val")[0])[1:]
    dataset.pipeline = Compose(with_our_loader([*dataset_cfg.pipeline[:2], *resizing]))
    counts: Counter[str] = Counter()
    for item, _, coverage in examined(MAX_COUNTED_IMAGES):
        objects = len(item["data_samples"].gt_instances)
        lost = dict(unplaced=coverage.has_no_cell, shared=coverage.shares_its_cell)
        counts.update(
            images=1, objects=objects, **{k: int(v[:objects].sum()) for k, v in lost.items()}
        )
    yield (
        f"Of the {counts['objects']} objects in {counts['images']} training images, "
        f"{draft.name} loses {counts['shared']} that share a cell with another, and "
        f"{counts['unplaced']} that have no cell or level."
    )


def _picture(
    item: dict[str, Any], truth: GroundTruth, coverage: Coverage, meta: dict[str, Any]
) -> np.ndarray:
    count = len(item["data_samples"].gt_instances)
    image = item["inputs"].permute(1, 2, 0).numpy()
    picture = draw_truth(image, truth, count, meta)
    draw_dots(picture, coverage.points * (picture.shape[0] / image.shape[0]), (0, 0, 255))
    return picture
