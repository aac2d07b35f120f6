"""Training steps and single predictions, on batches that wait in memory."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from mmengine.config import Config

from mmdet_points.cli.settings import Settings

from . import floor, peers, timing
from .pages import Row
from .timing import GPU, Batch, Cost, Step, fastest, figure, ratio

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
_HEADER = (
    *("Config", "Batch", "Peer, ms", "Ours, ms", "Floor, ms", "Gain", "Over the floor"),
    *(("Peer, GiB", "Ours, GiB") if GPU else ()),
)


def _row(config: str, shape: tuple[int, ...], *costs: Cost | None) -> Row:
    peer, ours, least = times = [cost and cost.milliseconds for cost in costs]
    memory = [figure(cost and cost.gibibytes) for cost in costs[:2]] if GPU else []
    names = f"`{config}`", " x ".join(map(str, shape))
    return *names, *map(figure, times), ratio(peer, ours), ratio(ours, least), *memory


def _our_steps(cfg: Config, batch: Batch) -> Iterator[Step]:
    model = timing.compiled(timing.built(cfg))
    yield timing.training_step(model, cfg, batch)
    assert not GPU or model.tensor_losses.compiled, "the compilation failed"


def training(_: Path) -> Iterator[Row]:
    timing.require_compiled_mmcv()
    yield _HEADER
    for config, on_gpu, on_cpu in TRAINED:
        if shape := on_gpu if GPU else on_cpu:
            batch, cfg = timing.random_batch(*shape), Settings(config, []).cfg
            torch._dynamo.reset()  # frees the graphs of the row before
            peer = fastest(peers.training_steps(config, batch))
            ours = fastest(_our_steps(cfg, timing.labelled_for(config, batch)))
            yield _row(config, shape, peer, ours, fastest(floor.training_steps(cfg, batch)))


def _predictions(cfg: Config, batch: Batch, with_fp16: bool) -> Iterator[Step]:
    model = timing.built(cfg).eval()

    def predict(in_half: bool) -> None:
        with torch.no_grad(), torch.autocast(timing.DEVICE, enabled=in_half):
            model.test_step(batch)

    return (partial(predict, in_half) for in_half in (False, True)[: 1 + with_fp16])


def latency(_: Path) -> Iterator[Row]:
    timing.require_compiled_mmcv()
    yield _HEADER
    as_stock = ["model.data_preprocessor.test_margin=0", "model.test_cfg.flip=False"]
    for config, size in PREDICTED.items():
        image, cfg = timing.random_batch(1, *size), Settings(config, as_stock).cfg
        sides = (
            _predictions(timing.stock_config(peers.STOCK[config]), image, with_fp16=GPU),
            _predictions(cfg, image, with_fp16=False),  # it chooses its own precision
            floor.predictions(cfg, image),
        )
        yield _row(config, (1, *size), *(fastest(steps, repeats=3) for steps in sides))
