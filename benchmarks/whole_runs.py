"""Times whole commands beside stock's, from start to exit, on real JPEGs.

    python benchmarks/whole_runs.py DATA [train] [test] [predict] [--images N] [--video CHECKPOINT]

Both sides have the same architecture, weights, images and input size. Stock keeps its own head,
operators, pipeline, workers and evaluator. The weights are random, but start the scores so low
that, as after training, few pass the threshold.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import timing  # first: it supplies mmcv's operators

# isort: split
import cv2
import torch
from mmdet.registry import MODELS
from mmengine.config import Config

from mmdet_points.apis import convert_checkpoint
from mmdet_points.cli.settings import Settings
from mmdet_points.datasets import Split, find_split

STOCK_TOOLS = Path(sys.modules["mmdet"].__file__ or "").parent / ".mim" / "tools"
STOCK_PREDICT = (
    "import sys; from mmdet.apis import DetInferencer; "
    "DetInferencer(sys.argv[1], sys.argv[2], show_progress=False)"
    "(sys.argv[3], batch_size=int(sys.argv[4]))"
)


class Pair(NamedTuple):
    ours: str
    stock: str
    changes: dict[str, object]  # to stock's config


PAIRS = {
    "RepPoints R-18": Pair(
        "reppoints_r18_fpn.py",
        "reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py",
        {
            "model.backbone.depth": 18,
            "model.neck.in_channels": [64, 128, 256, 512],
            # Stock's own fails on a GPU.
            **(
                {"model.train_cfg.init.assigner": dict(_delete_=True, type="CenterBinAssigner")}
                if timing.GPU
                else {}
            ),
            "custom_imports": dict(imports=["mmdet_points"] if timing.GPU else []),
        },
    ),
    "CenterNet R-18 DCN": Pair(
        "centernet_r18_dcn.py", "centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py", {}
    ),
}


def seconds_and_megabytes(*arguments: object) -> tuple[float, float]:
    start = time.perf_counter()
    # Stock gets the allocator settings that our commands make for themselves.
    environment = dict(os.environ, MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**40))
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=log, stderr=log, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert status == 0, log.read().decode()[-3000:]
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def write_data(split: Split, folder: Path, count: int) -> None:
    """`count` images, in every split but the validation of training, which has two."""
    content = json.loads(split.annotations.read_bytes())
    (folder / "images").mkdir(parents=True)
    labelled = {record["image_id"] for record in content["annotations"]}
    sources = [image for image in content["images"] if image["id"] in labelled]
    images, records = [], []
    for index in range(count):
        image = sources[index % len(sources)]
        (folder / f"images/{index}.jpg").symlink_to(split.images / image["file_name"])
        images.append(dict(image, id=index + 1, file_name=f"{index}.jpg"))
        records += [
            dict(r, image_id=index + 1)
            for r in content["annotations"]
            if r["image_id"] == image["id"]
        ]
    for name, last in dict(train=count, val=2, test=count).items():
        kept = [dict(r, id=i) for i, r in enumerate(records, 1) if r["image_id"] <= last]
        (folder / f"{name}.json").write_text(
            json.dumps(dict(content, images=images[:last], annotations=kept))
        )


def prepare(pair: Pair, data: Path, folder: Path, batch_size: int) -> None:
    """Writes stock.py, stock.pth and ours.pth."""
    cfg = timing.stock_config(pair.stock)
    cfg.merge_from_dict(pair.changes)
    cfg.model.backbone.init_cfg = None
    cfg.train_cfg.max_epochs, cfg.train_dataloader.batch_size = 1, batch_size
    cfg.train_dataloader.dataset = cfg.train_dataloader.dataset.get(
        "dataset", cfg.train_dataloader.dataset
    )
    cfg.test_dataloader, cfg.test_evaluator = (
        Config(cfg.to_dict())[n] for n in ("test_dataloader", "test_evaluator")
    )
    for loop in ("train", "val", "test"):
        loader = cfg[f"{loop}_dataloader"]
        loader.dataset.update(
            data_root=str(data), ann_file=f"{loop}.json", data_prefix=dict(img="images/")
        )
        for step in loader.dataset.pipeline:
            if step.get("scale") == (1333, 800):
                step.scale = (640, 480)
        if not timing.GPU:  # they would only take cores from the network
            loader.update(num_workers=0, persistent_workers=False)
        if loop != "train":
            cfg[f"{loop}_evaluator"].ann_file = str(data / f"{loop}.json")
    if timing.GPU:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    cfg.dump(folder / "stock.py")
    torch.manual_seed(0)
    model = MODELS.build(cfg.model)
    model.init_weights()
    torch.save(dict(state_dict=model.state_dict(), meta={}), folder / "stock.pth")
    convert_checkpoint(folder / "stock.pth", Settings(pair.ours, []).cfg, folder / "ours.pth")


def commands(part: str, pair: Pair, data: Path, folder: Path, batch_size: int) -> tuple[list, list]:
    ours, stock = ["-m", "mmdet_points", part], [folder / "stock.py", folder / "stock.pth"]
    if part == "predict":
        flags = ["--no-pictures", "--out-dir", folder / "out"]
        return ["-c", STOCK_PREDICT, *stock, data, 8 if timing.GPU else 1], [
            *ours,
            folder / "ours.pth",
            data,
            *flags,
        ]
    theirs = [STOCK_TOOLS / f"{part}.py", stock[0], "--work-dir", folder / f"stock_{part}"]
    ours += [pair.ours, "--data", data, "--work-dir", folder / part]
    if part == "test":
        return [*theirs, stock[1]], [*ours, "--checkpoint", folder / "ours.pth", "--split", "test"]
    flags = [
        "--epochs",
        1,
        "--batch-size",
        batch_size,
        "--cfg-options",
        f"load_from={folder / 'ours.pth'}",
    ]
    return [*theirs, "--cfg-options", f"load_from={stock[1]}"], [*ours, *flags]


def compare_videos(split: Split, checkpoint: Path, folder: Path) -> None:
    images = [
        cv2.resize(cv2.imread(str(p)), (640, 480)) for p in sorted(split.images.iterdir())[:20]
    ]
    timing.print_header("Video, with pictures", "Time, s", "Peak, MB")
    for count in (200, 2000):
        path = folder / f"{count}.avi"
        video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (640, 480))
        for index in range(count):
            video.write(images[index % len(images)])
        video.release()
        costs = seconds_and_megabytes(
            "-m", "mmdet_points", "predict", checkpoint, path, "--out-dir", folder / "out"
        )
        timing.print_row(f"{count} frames", *(f"{cost:.0f}" for cost in costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("parts", nargs="*", default=["train", "test", "predict"])
    parser.add_argument("--images", type=int, default=5000 if timing.GPU else 48)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--models", nargs="+", default=list(PAIRS), choices=PAIRS)
    parser.add_argument(
        "--video", type=Path, metavar="CHECKPOINT", help="only compare two lengths of video"
    )
    arguments = parser.parse_args()
    timing.set_up()
    split = find_split(arguments.data, "train")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.video:
            return compare_videos(split, arguments.video, Path(scratch))
        data = Path(scratch, "data")
        write_data(split, data, arguments.images)
        timing.print_header("Whole command", "Stock, s", "Ours, s", "Gain", "Stock, MB", "Ours, MB")
        for name in arguments.models:
            pair, folder = PAIRS[name], Path(scratch, name.split()[0])
            folder.mkdir()
            prepare(pair, data, folder, arguments.batch_size)
            runs = [
                (part, data / "images" if part == "predict" else data, arguments.images)
                for part in arguments.parts
            ]
            runs += [("predict", data / "images/0.jpg", 1)] * ("predict" in arguments.parts)
            for part, source, count in runs:
                (stock, stock_memory), (ours, our_memory) = (
                    seconds_and_megabytes(*command)
                    for command in commands(part, pair, source, folder, arguments.batch_size)
                )
                figures = (
                    f"{stock:.1f}",
                    f"{ours:.1f}",
                    f"{stock / ours:.1f}x",
                    f"{stock_memory:.0f}",
                    f"{our_memory:.0f}",
                )
                timing.print_row(f"{name}, {part}, {count} images", *figures)


if __name__ == "__main__":
    main()
