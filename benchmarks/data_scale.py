"""Times opening a data set of COCO's size beside stock, each in a process of its own (Linux).

    python benchmarks/data_scale.py DATA [--images 118000] [--objects 860000]

The annotations of DATA's training split are repeated until they are that many.
"""

import argparse
import itertools
import json
import multiprocessing
import re
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import timing  # first: it supplies mmcv's operators

# isort: split
import torch
from mmdet.registry import DATASETS

from mmdet_points.datasets import Split, dataset, find_split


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
    size = path.stat().st_size / 1e6
    print(f"{images} images, {len(content['annotations'])} objects, {size:.0f} MB", flush=True)


def megabytes(field: str, file: str = "status") -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self", file).read_text())[0]) / 1024


def measure(kind: str, path: Path, split: Split) -> None:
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
    cells = (f"{seconds:.2f}", f"{checking[0]:.2f}", f"{peak:.0f}", f"{first:.0f} to {last:.0f}")
    timing.print_row(kind, *cells)


def apart(function: Any, *arguments: Any) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--objects", type=int, default=860_000)
    arguments = parser.parse_args()
    split = find_split(arguments.data, "train")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "large.json")
        apart(write_repeated, split, path, arguments.images, arguments.objects)
        timing.print_header(
            "Data set",
            "Opening, s",
            "Image check, s",
            "Peak, MB",
            "A worker's own MB over an epoch",
        )
        for kind in ("CocoDataset", "PointCocoDataset"):
            apart(measure, kind, path, split)


if __name__ == "__main__":
    main()
