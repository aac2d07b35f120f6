"""The data, configs and weights that a timed command is given."""

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from mmengine.config import Config

from mmdet_points.apis import convert_checkpoint
from mmdet_points.checks.peers import PEERS
from mmdet_points.datasets import find_split
from mmdet_points.datasets.synthetic_3d import write_scenes
from mmdet_points.runs import Draft

from . import timing
from .timing import GPU

R18 = "reppoints_r18_fpn"
STOCK = {name: name for name in PEERS} | {R18: "reppoints_r50_fpn"}  # whose peer each starts from


class Case(NamedTuple):
    config: str
    batch_size: int
    images: int  # to train on. Both landscape and portrait ones come up
    tested: int = 0
    objects: int | None = None  # in every image, in place of its own
    scales: tuple[tuple[int, int], ...] = ()  # one, or the range to draw from


def write_data(source: Path, folder: Path, case: Case) -> None:
    """Repeats labelled images, for the splits train, val and test. Val has a twentieth as many."""
    counts = dict(train=case.images, val=max(case.images // 20, 1), test=case.tested or 1)
    if "_3d" in case.config:  # COCO has no such labels
        write_scenes(folder, counts["train"], counts["val"])
        names = (folder / "ImageSets/train.txt").read_text().splitlines(keepends=True)
        (folder / "ImageSets/scored.txt").write_text("".join(names[: counts["test"]]))
        return
    split = find_split(source, "train")
    content = json.loads(split.annotations.read_bytes())
    by_id = {record["id"]: record for record in content["annotations"]}
    if split.keypoints and re.search("_pose|_multi", case.config):
        poses = json.loads(split.keypoints.read_bytes())
        by_id = (by_id if "_multi" in case.config else {}) | {
            r["id"]: r for r in poses["annotations"]
        }
        content["categories"][0] = poses["categories"][0]
    by_image: dict[int, list[Any]] = {}
    for record in by_id.values():
        by_image.setdefault(record["image_id"], []).extend([] if record["iscrowd"] else [record])
    sources = itertools.cycle(image for image in content["images"] if by_image.get(image["id"]))
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        images, records = [], []
        for index, image in zip(range(1, count + 1), sources, strict=False):
            (folder / f"{name}/{index}.jpg").symlink_to(split.images / image["file_name"])
            images.append(dict(image, id=index, file_name=f"{index}.jpg"))
            own = by_image[image["id"]] if case.objects is None else _scattered(image, case.objects)
            records += [dict(r, id=i, image_id=index) for i, r in enumerate(own, len(records) + 1)]
        (folder / f"{name}.json").write_text(
            json.dumps(dict(content, images=images, annotations=records))
        )


def _scattered(image: dict[str, Any], count: int) -> list[dict[str, Any]]:
    shares = torch.rand(count, 4) * torch.tensor([0.8, 0.8, 0.15, 0.15]) + torch.tensor(
        [0, 0, 0.05, 0.05]
    )
    boxes = (shares * torch.tensor([image["width"], image["height"]] * 2)).tolist()
    return [dict(bbox=box, area=box[2] * box[3], category_id=1, iscrowd=0) for box in boxes]


def _resizing(scales: Sequence[tuple[int, int]]) -> dict[str, Any]:
    if len(scales) == 1:
        return dict(type="Resize", scale=scales[0], keep_ratio=True)
    return dict(type="RandomResize", scale=list(scales), keep_ratio=True)


def write_configs(case: Case, folder: Path) -> None:
    """ours.py and, if there is a stock model, stock.py. Each gets the same weights, as a .pth."""
    ours = Draft(case.config).cfg
    ours.model.backbone.init_cfg = None
    # The shapes that a run of COCO's length would compile.
    ours.custom_hooks[0].payback_steps = 3000 * case.images // (12 * 118_000)
    sides = dict(ours=ours)
    if case.config in STOCK:
        ours.model.test_cfg.flip = False  # as in stock's CornerNet
        sides["stock"] = _stock_config(case.config, folder / "data")
    for name, cfg in sides.items():
        cfg.train_dataloader.batch_size, cfg.randomness = case.batch_size, dict(seed=0)
        if case.scales:
            cfg.train_dataloader.dataset.pipeline[2] = _resizing(case.scales)
            cfg.val_dataloader.dataset.pipeline[1] = _resizing(case.scales[-1:])
        later_half = max(case.images // case.batch_size // 2, 1)
        cfg.log_processor = dict(type="LogProcessor", window_size=later_half)
        cfg.dump(folder / f"{name}.py")
    if "stock" in sides:
        torch.manual_seed(0)
        model = MODELS.build(sides["stock"].model)
        model.init_weights()
        torch.save(dict(state_dict=model.state_dict(), meta={}), folder / "stock.pth")
        convert_checkpoint(folder / "stock.pth", ours, folder / "ours.pth")


def _stock_config(config: str, data: Path) -> Config:
    cfg = Config(timing.stock_config(STOCK[config]).to_dict())  # which unties test from val
    cfg.model.backbone.init_cfg, cfg.train_cfg.max_epochs = None, 1
    cfg.train_dataloader.dataset = cfg.train_dataloader.dataset.get(
        "dataset", cfg.train_dataloader.dataset
    )
    if config == R18:
        cfg.merge_from_dict(
            {"model.backbone.depth": 18, "model.neck.in_channels": [64, 128, 256, 512]}
        )
    for loop in ("train", "val", "test"):
        loader = cfg[f"{loop}_dataloader"]
        loader.dataset.update(
            data_root=str(data), ann_file=f"{loop}.json", data_prefix=dict(img=loop)
        )
        loader.update(num_workers=8 * GPU, persistent_workers=GPU, pin_memory=GPU)
        for step in loader.dataset.pipeline if config == R18 else ():
            step.update(dict(scale=(640, 480)) if step.type == "Resize" else {})
        if loop != "train":
            loader.batch_size = 8 if GPU else 1
            cfg[f"{loop}_evaluator"].ann_file = str(data / f"{loop}.json")
    if GPU:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    if GPU and config.startswith("reppoints"):  # it has our assigner there
        cfg.custom_imports = dict(imports=["mmdet_points"])
    return cfg
