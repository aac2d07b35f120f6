"""Whole commands beside stock's own scripts, from start to exit, on real JPEGs.

Both sides have the same architecture, weights, images and input size. Stock keeps its own head,
operators, pipeline and evaluator. The weights are random, but start the scores so low that, as
after training, few pass a threshold.
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean, median_low
from typing import NamedTuple

import cv2
import mmdet
from mmdet.registry import MODELS
from mmengine.runner import Runner

from mmdet_points.checks import floor
from mmdet_points.runs import prepared_for_training

from . import timing
from .pages import Row
from .run_files import R18, STOCK, Case, write_configs, write_data
from .timing import BENCH, GPU, figure, ratio

STOCK_TOOLS = Path(mmdet.__file__).parent / ".mim" / "tools"
STOCK_PREDICT = (
    "import sys; from mmdet.apis import DetInferencer; "
    "DetInferencer(sys.argv[1], sys.argv[2], show_progress=False)"
    "(sys.argv[3], batch_size=int(sys.argv[4]))"
)
# A child's peak starts at its parent's, so a small process goes between.
_WITH_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
Command = Sequence[object]


_OTHERS = (
    dict(lsnet_bbox_r50_fpn=2, lsnet_segm_r50_fpn=2, lsnet_pose_r50_fpn=2, lsnet_multi_r50_fpn=2)
    | dict(triplets_hg52=6, matrixnet_corners_r50=6, matrixnet_centers_r50=5)
    | dict(centernet_pose_dla34=16, centernet_3d_dla34=16)
)
if GPU:
    _SIZES = dict(reppoints_r50_fpn=2, centernet_r18_dcn=16, triplets_hg104_cornernet=6) | _OTHERS
    CASES = [Case(name, batch, 2000 * batch, 5000) for name, batch in _SIZES.items()]
    UNTUNED = [
        *(Case("reppoints_r50_fpn", batch, 2000 * batch) for batch in (1, 8, 32)),
        Case("reppoints_r50_fpn", 2, 8000, scales=((1333, 480), (1333, 960))),
        *(Case(case.config, *case[1:3], objects=n) for case in CASES[:2] for n in (1, 300)),
    ]
else:
    _TINY = (re.sub(r"(_r50|_hg|_dla).*", "_tiny", name) for name in _OTHERS)
    CASES = [Case(R18, 8, 32, 64), Case("centernet_r18_dcn", 8, 32, 64)]
    CASES += [Case(name, 4, 192, 128) for name in _TINY]
    _SMALL = ((320, 240),)
    UNTUNED = [
        Case(R18, 1, 16, scales=_SMALL),
        Case(R18, 32, 64, scales=((213, 160),)),
        Case(R18, 2, 16, scales=((400, 160), (400, 300))),
        *(Case(R18, 2, 16, objects=count, scales=_SMALL) for count in (1, 300)),
        *(Case("centernet_r18_dcn", 2, 8, objects=count) for count in (1, 300)),
    ]


class Run(NamedTuple):
    seconds: float
    megabytes: float
    log: str

    def rate(self, loop: str, images: int) -> float:
        """Images a second, over the later half of training or the whole of testing."""
        steps, seconds = re.findall(rf"Epoch\({loop}\).*\d+/(\d+)\].* time: ([\d.]+)", self.log)[-1]
        return images / int(steps) / float(seconds)


def run(*arguments: object) -> Run:
    start = time.perf_counter()
    # Stock gets the allocator settings that our commands make for themselves.
    environment = dict(os.environ, MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**40))
    command = [sys.executable, "-S", "-c", _WITH_PEAK, sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert not re.search("^WARNING: Not ", result.stdout, re.M), "a fast path failed"
    seconds, log_file = time.perf_counter() - start, re.search("The log is (.*)", result.stdout)
    log = Path(log_file[1]).read_text() if log_file else result.stdout  # MMDetection prints its own
    return Run(seconds, int(result.stdout.split()[-1]) / 1024, log)


def _commands(case: Case, loop: str, folder: Path) -> tuple[Command | None, Command]:
    """Stock's, if there is one, and ours."""
    has_stock = case.config in STOCK
    stock = [STOCK_TOOLS / f"{loop}.py", folder / "stock.py"]
    ours = ["-m", "mmdet_points", loop, folder / "ours.py", "--data", folder / "data"]
    ours += ["--work-dir", folder / loop]
    if loop == "train":
        stock += ["--cfg-options", f"load_from={folder / 'stock.pth'}"]
        ours += ["--epochs", 1, *["--cfg-options", f"load_from={folder / 'ours.pth'}"] * has_stock]
    else:
        stock += [folder / "stock.pth"]
        ours += ["--checkpoint", folder / ("ours.pth" if has_stock else "train/best.pth")]
        ours += ["--split", "scored" if "_3d" in case.config else "test"]
    return [*stock, "--work-dir", folder / f"stock_{loop}"] if has_stock else None, ours


def _floor_rate(case: Case, loop: str, folder: Path) -> float:
    """Timed on a batch of the usual size, and scaled to the mean pixels of the first hundred."""
    scored = folder / "data" / ("ImageSets/scored.txt" if "_3d" in case.config else "test.json")
    cfg = prepared_for_training(folder / "ours.py", data=folder / "data", val_data=scored).cfg
    loader = Runner.build_dataloader(
        cfg.train_dataloader if loop == "train" else cfg.val_dataloader, seed=0
    )
    batches, preprocessor = (
        list(itertools.islice(loader, 100)),
        MODELS.build(cfg.model.data_preprocessor),
    )
    pixels = [preprocessor(batch, loop == "train")["inputs"][0, 0].numel() for batch in batches]
    usual = median_low(pixels)
    timed = batches[pixels.index(usual)]
    step = (floor.training_step if loop == "train" else floor.prediction)(BENCH, cfg, timed)
    cost = BENCH.cost(step, repeats=1 if usual * len(timed["inputs"]) > 5e5 else 5)
    return 1000 * len(timed["inputs"]) / (cost.milliseconds * mean(pixels) / usual)


def _compared(data: Path, case: Case, loops: Sequence[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_data(data, folder / "data", case)
        write_configs(case, folder)
        for loop in loops:
            images = case.images if loop == "train" else case.tested
            stock, ours = (command and run(*command) for command in _commands(case, loop, folder))
            times = stock and stock.seconds, ours.seconds
            rates = stock and stock.rate(loop, images), ours.rate(loop, images)
            yield (
                *(f"`{case.config}`", _described(case, loop), *map(figure, times), ratio(*times)),
                *(*map(figure, (*rates, _floor_rate(case, loop, folder))), ratio(*rates[::-1])),
            )


def _described(case: Case, loop: str) -> str:
    if loop == "test":
        return f"test, {case.tested:,} images"
    parts = ["train", f"{case.images:,} images", f"batch {case.batch_size}"]
    parts += [f"short side {' to '.join(str(side) for _, side in case.scales)}"] * bool(case.scales)
    return ", ".join(parts + [f"{case.objects} in each"] * bool(case.objects))


_HEADER = (
    *("Config", "Command", "Stock, s", "Ours, s", "Gain"),
    *("Stock, images/s", "Ours, images/s", "Floor, images/s", "Steady gain"),
)


def commands(data: Path) -> Iterator[Row]:
    timing.require_compiled_mmcv()
    yield _HEADER
    for case in CASES:
        yield from _compared(data, case, ("train", "test"))


def untuned(data: Path) -> Iterator[Row]:
    timing.require_compiled_mmcv()
    yield _HEADER
    for case in UNTUNED:
        yield from _compared(data, case, ("train",))


def predicting(data: Path) -> Iterator[Row]:
    timing.require_compiled_mmcv()
    yield "Input", "Stock, s", "Ours, s", "Gain", "Stock, MB", "Ours, MB"
    case = Case(R18, 1, 1, 1000 if GPU else 40)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_data(data, folder / "data", case)
        write_configs(case, folder)
        for name, source in {f"{case.tested:,} images": "test", "One image": "test/1.jpg"}.items():
            inputs, models = folder / "data" / source, (folder / "stock.py", folder / "stock.pth")
            stock = run("-c", STOCK_PREDICT, *models, inputs, 8 if GPU else 1)
            ours = _predict(folder / "ours.pth", inputs, "--no-pictures")
            times, memory = (stock.seconds, ours.seconds), (stock.megabytes, ours.megabytes)
            yield name, *map(figure, times), ratio(*times), *map(figure, memory)


def video(data: Path) -> Iterator[Row]:
    yield "Frames", "Time, s", "Peak, MB"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_data(data, folder / "data", Case("centernet_tiny", 4, 20))
        run(
            "-m",
            "mmdet_points",
            "train",
            "centernet_tiny",
            "--data",
            folder / "data",
            "--epochs",
            1,
            "--work-dir",
            folder,
        )
        images = [cv2.resize(cv2.imread(str(p)), (640, 480)) for p in folder.glob("data/train/*")]
        for count in (200, 2000):
            path = folder / f"{count}.avi"
            writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (640, 480))
            for image in itertools.islice(itertools.cycle(images), count):
                writer.write(image)
            writer.release()
            yield f"{count:,}", *map(figure, _predict(folder / "best.pth", path)[:2])


def _predict(checkpoint: Path, inputs: Path, *flags: str) -> Run:
    out = checkpoint.with_name("out")
    return run("-m", "mmdet_points", "predict", checkpoint, inputs, "--out-dir", out, *flags)
