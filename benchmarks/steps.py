"""Training steps and single predictions, on batches that wait in memory."""

from collections.abc import Iterator
from pathlib import Path

import torch
from mmengine.config import Config

from mmdet_points.checks import floor
from mmdet_points.checks.bench import Batch, Cost, labelled_for
from mmdet_points.checks.peers import predictions
from mmdet_points.runs import Draft

from . import peers, timing
from .pages import Row
from .timing import BENCH, GPU, figure, ratio

# The batch size, height and width on a GPU, and those on a CPU.
TRAINED = [
    ("reppoints_r50_fpn", (2, 800, 1344), (2, 480, 640)),
    ("reppoints_r50_fpn", (8, 800, 1344), None),
    ("centernet_r18_dcn", (16, 512, 512), (4, 512, 512)),
    ("triplets_hg104_cornernet", (6, 511, 511), (1, 511, 511)),
    ("lsnet_bbox_r50_fpn", (2, 800, 1344), (1, 480, 640)),
    ("lsnet_segm_r50_fpn", (2, 800, 1344), (1, 480, 640)),
    ("lsnet_pose_r50_fpn", (2, 800, 1344), (1, 480, 640)),
    ("triplets_hg52", (6, 511, 511), (1, 255, 255)),
    ("matrixnet_corners_r50", (6, 512, 512), (1, 512, 512)),
    ("matrixnet_centers_r50", (5, 640, 640), (1, 512, 512)),
    ("centernet_pose_dla34", (16, 512, 512), (1, 512, 512)),
    ("centernet_3d_dla34", (16, 384, 1280), (1, 384, 1280)),
]
PREDICTED = dict(
    reppoints_r50_fpn=(800, 1344), centernet_r18_dcn=(512, 512), triplets_hg104_cornernet=(511, 511)
)
_REPEATS = 5 if GPU else 1
_HEADER = (
    *("Config", "Batch", "Peer, ms", "Ours, ms", "Floor, ms", "Gain", "Over the floor"),
    *(("Peer, GiB", "Ours, GiB") if GPU else ()),
)


def _row(config: str, shape: tuple[int, ...], *costs: Cost | None) -> Row:
    peer, ours, least = times = [cost and cost.milliseconds for cost in costs]
    memory = [figure(cost and cost.gibibytes) for cost in costs[:2]] if GPU else []
    names = f"`{config}`", " x ".join(map(str, shape))
    return *names, *map(figure, times), ratio(peer, ours), ratio(ours, least), *memory


def _our_step(cfg: Config, batch: Batch) -> Cost:
    """As a long run has it."""
    model = BENCH.built(cfg)
    cost = BENCH.cost(BENCH.training_step(model, cfg, batch, fast=True, compiled=True), _REPEATS)
    assert not GPU or not (model.fast_step.compilation.problem or model.fast_step.graphs.problem)
    return cost


def training(_: Path) -> Iterator[Row]:
    timing.require_compiled_mmcv()
    yield _HEADER
    for config, on_gpu, on_cpu in TRAINED:
        if shape := on_gpu if GPU else on_cpu:
            batch, cfg = BENCH.random_batch(*shape), Draft(config).cfg
            torch._dynamo.reset()
            peer = BENCH.fastest(peers.training_steps(config, batch), _REPEATS)
            ours = _our_step(cfg, labelled_for(config, batch))
            least = BENCH.cost(floor.training_step(BENCH, cfg, batch, compiled=True), _REPEATS)
            yield _row(config, shape, peer, ours, least)


def _our_prediction(cfg: Config, batch: Batch) -> Cost:
    model = BENCH.built(cfg).eval()
    with torch.no_grad():
        return BENCH.cost(lambda: model.test_step(batch), 3)


def latency(_: Path) -> Iterator[Row]:
    timing.require_compiled_mmcv()
    yield _HEADER
    as_stock = {"model.data_preprocessor.test_margin": 0, "model.test_cfg.flip": False}
    for config, size in PREDICTED.items():
        image, cfg = BENCH.random_batch(1, *size), Draft(config, as_stock).cfg
        peer = BENCH.fastest(predictions(BENCH, config, image), 3)
        least = BENCH.cost(floor.prediction(BENCH, cfg, image), 3)
        yield _row(config, (1, *size), peer, _our_prediction(cfg, image), least)
