"""Opening a data set of COCO's size (on Linux), the work for each training sample, and the
waits of a step for its batch."""

import itertools
import json
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean
from types import SimpleNamespace
from typing import Any
from unittest import mock

import cv2
import torch
from mmdet.registry import DATASETS
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner

from mmdet_points.datasets import Split, dataset, find_split
from mmdet_points.datasets.batches import packed_collate
from mmdet_points.engine.prefetching import PrefetchingLoader
from mmdet_points.runs import Draft

from . import timing
from .pages import Row
from .timing import figure, milliseconds, ratio

IMAGES, OBJECTS = 118_000, 860_000
EPOCHS = 8


def write_repeated(split: Split, path: Path, images: int, objects: int) -> None:
    content = json.loads(split.annotations.read_bytes())
    sources, by_image = content["images"], {}
    for record in content["annotations"]:
        by_image.setdefault(record["image_id"], []).append(record)
    content.update(images=[], annotations=[])
    for index, image in zip(range(1, images + 1), itertools.cycle(sources)):
        content["images"].append(dict(image, id=index))
        for record in by_image.get(image["id"], ())[
            : max(objects * index // images + 50 - len(content["annotations"]), 0)
        ]:
            content["annotations"].append(
                dict(record, id=len(content["annotations"]) + 1, image_id=index)
            )
    path.write_text(json.dumps(content, separators=(",", ":")))


def megabytes(field: str, file: str = "status") -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self", file).read_text())[0]) / 1024


def measure(kind: str, path: Path, split: Split) -> Row:
    timing.init_default_scope("mmdet")
    classes = [
        category["name"] for category in json.loads(split.annotations.read_bytes())["categories"]
    ]
    check, checking = dataset.checked_images, [0.0]

    def timed_check(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = check(*arguments)
        checking[0] = time.perf_counter() - start
        return result

    before, start = megabytes("VmRSS"), time.perf_counter()
    with mock.patch.object(dataset, "checked_images", timed_check), mock.patch("builtins.print"):
        files = dict(ann_file=str(path), data_prefix=dict(img=str(split.images)))
        opened = DATASETS.build(dict(files, type=kind, metainfo=dict(classes=classes)))
    seconds, peak = time.perf_counter() - start - checking[0], megabytes("VmHWM") - before

    def own_memory(samples: list[dict[str, Any]]) -> float:
        is_end = samples[0]["sample_idx"] == 0 or samples[-1]["sample_idx"] == len(opened) - 1
        return megabytes("Private_Dirty", "smaps_rollup") if is_end else 0

    loader = torch.utils.data.DataLoader(
        opened, 16, num_workers=1, collate_fn=own_memory, multiprocessing_context="fork"
    )
    first, *_, last = loader
    return (
        f"`{kind}`",
        *map(figure, (seconds, checking[0] or None, peak)),
        f"{first:.0f}, {last:.0f}",
    )


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def opening(data: Path) -> Iterator[Row]:
    yield (
        "Data set",
        "Opening, s",
        "Checking images, s",
        "Peak, MB",
        "A worker's own MB, first and last",
    )
    split = find_split(data, "train")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "large.json")
        apart(write_repeated, split, path, IMAGES, OBJECTS)
        for kind in ("CocoDataset", "PointCocoDataset"):
            yield apart(measure, kind, path, split)


def _opened(cfg: dict[str, Any], split: Split, **changes: Any) -> Any:
    files = dict(
        data_root=None, ann_file=str(split.annotations), data_prefix=dict(img=str(split.images))
    )
    return DATASETS.build(dict(cfg, **files, **changes))


def _a_sample(opened: Any) -> float:
    return milliseconds(lambda: all(opened[i] for i in range(len(opened))), 3) / len(opened)


def _receiving(opened: Any, collate: Callable[..., Any]) -> float:
    """The training process's own time, in ms for a batch of 16."""
    batches = iter(
        torch.utils.data.DataLoader(
            opened, 16, num_workers=1, collate_fn=collate, multiprocessing_context="fork"
        )
    )
    start = time.process_time()
    count = sum(1 for _ in batches)
    return 1000 * (time.process_time() - start) / count


def _landmarks(split: Split, tasks: list[str]) -> tuple[float, float]:
    """Milliseconds an image: to open the data set, and in each epoch."""
    cfg = Draft("lsnet_bbox_r50_fpn").cfg.train_dataloader.dataset
    cfg.pipeline[1].type = "LoadLandmarks" if tasks else "LoadAnnotations"
    cfg.pipeline[2].scale = (64, 64)  # so that the pixels' share does not drown the difference
    start = time.perf_counter()
    opened = _opened(cfg, split, tasks=tasks)
    return 1000 * (time.perf_counter() - start) / len(opened), _a_sample(opened)


def _sample_costs(data: Path) -> list[Row]:
    timing.set_up()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    split, config = find_split(data, "train"), "centernet_r18_dcn"
    stock = _opened(timing.stock_config(config).train_dataloader.dataset.dataset, split)
    ours = _opened(Draft(config).cfg.train_dataloader.dataset, split)
    plain, marked = (_landmarks(split, tasks) for tasks in ([], ["bbox", "segm"]))
    costs = {
        "CenterNet's pipeline, an image": (_a_sample(stock), _a_sample(ours)),
        "Receiving a batch of 16 from a worker": (
            _receiving(stock, pseudo_collate),
            _receiving(ours, packed_collate),
        ),
        "Extreme points and contours of an image, once": (None, marked[0] - plain[0]),
        "Carrying them through its transforms": (None, marked[1] - plain[1]),
    }
    return [(name, *map(figure, times), ratio(*times)) for name, times in costs.items()]


def samples(data: Path) -> Iterator[Row]:
    """On one thread, as in a loader's worker."""
    timing.require_compiled_mmcv()
    yield "Work", "Stock, ms", "Ours, ms", "Gain"
    yield from apart(_sample_costs, data)


def _feeding(data: Path, step_ms: int, cache_mib: int, prefetches: bool) -> list[float]:
    """The CPU seconds of an epoch, and the mean waits for its first batch and the others, in ms."""
    timing.init_default_scope("mmdet")
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    cfg = Draft("centernet_r18_dcn").cfg.train_dataloader
    opened = _opened(cfg.dataset, find_split(data, "train"), cache_mib=cache_mib)
    options = dict(num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    loader: Any = Runner.build_dataloader(
        dict(cfg, dataset=opened, collate_fn=packed_collate, **options), seed=0
    )
    run: Any = SimpleNamespace(seed=0, rank=0, epoch=0, max_epochs=EPOCHS)
    if prefetches:
        loader = PrefetchingLoader(loader, run, is_persistent=True)
    waits, before = [], sum(os.times()[:4])
    for epoch in range(EPOCHS):
        run.epoch, asked = epoch, time.perf_counter()
        for step, _ in enumerate(loader):
            waits += [(step, 1000 * (time.perf_counter() - asked))] * (epoch > 0)
            time.sleep(step_ms / 1000)
            asked = time.perf_counter()
    del loader  # A worker's time is counted once it has ended.
    return [
        (sum(os.times()[:4]) - before) / EPOCHS,
        mean(wait for step, wait in waits if step == 0),
        mean(wait for step, wait in waits if step > 0),
    ]


def feeding(data: Path) -> Iterator[Row]:
    """CenterNet's batches of 16 from one worker, for a step that only sleeps, as the host may
    while a GPU works. Waits leave the first epoch out."""
    yield (
        "Step, ms",
        "Loader",
        "CPU seconds an epoch",
        "Wait for an epoch's first batch, ms",
        "For each other batch, ms",
    )
    loaders = {"Plain": (0, False), "Kept decoded": (1536, False), "And prefetched": (1536, True)}
    for step_ms, (name, options) in itertools.product((25, 75), loaders.items()):
        yield str(step_ms), name, *map(figure, apart(_feeding, data, step_ms, *options))
