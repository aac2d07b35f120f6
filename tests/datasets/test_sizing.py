import copy
from functools import cache

import numpy as np
import pytest
from mmengine.dataset import Compose

from mmdet_points.datasets.sizing import at_size
from mmdet_points.errors import UserError
from tests.helpers import CONFIGS, load_config, stock_config

GEOMETRY_ONLY = ("Load", "Pack", "ObjectCutout", "RandomQuarterTurns")


@cache
def shipped():
    """Each different (training, test, TTA) triple."""
    triples = {}
    for cfg in map(load_config, CONFIGS):
        loaders = cfg.train_dataloader, cfg.test_dataloader
        triple = *(loader.dataset.pipeline for loader in loaders), cfg.get("tta_pipeline")
        triples[repr(triple)] = triple
    return list(triples.values())


def run(pipeline, image_size, seed=0):
    np.random.seed(seed)
    shape = image_size[::-1]
    steps = [step for step in pipeline if not step["type"].startswith(GEOMETRY_ONLY)]
    return Compose(steps)(
        dict(img=np.zeros((*shape, 3), np.uint8), img_shape=shape, ori_shape=shape)
    )


def side(pipeline, image_size, seed=0):
    """The long side of the whole image, whatever part of it is shown."""
    return run(pipeline, image_size, seed).get("scale_factor", (1,))[0] * max(image_size)


def test_every_shipped_test_pipeline_gives_any_image_that_long_side():
    rng = np.random.default_rng(0)
    for _, test, _ in shipped():
        before = copy.deepcopy(test)
        for size in rng.integers(100, 700, 3).tolist():
            image = rng.integers(150, 900, 2).tolist()
            image = sorted(image)[::-1] if "Warp" in test[1].type else image
            assert max(run(at_size(test, size, (640, 480)), image)["img"].shape) == size, test
        assert test == before


@pytest.mark.parametrize("image", [(640, 480), (1242, 375)])
def test_every_shipped_training_and_tta_pipeline_keeps_its_proportions(image):
    for train, test, tta in shipped():
        size = round(side(test, image) / 2)
        halved = at_size(train, size, image, test)
        assert side(halved, image) <= 1.05 * size * max(
            side(train, image, seed) for seed in range(8)
        ) / side(test, image), train
        if not any(isinstance(step.get("scale"), list) for step in train):  # They draw alike.
            assert side(halved, image) == pytest.approx(side(train, image) / 2, rel=0.02), train
        for old, new in zip(train, halved, strict=True):
            for key in {"crop_size", "size"} & old.keys():
                assert np.abs(np.array(old[key]) / 2 - new[key]).max() <= 16
                assert (
                    old.type == "FitWidthWarp" or not (np.subtract(old[key], new[key]) % 32).any()
                )
        if tta:
            views = [
                run(steps, image)["inputs"] for steps in (tta, at_size(tta, size, image, test))
            ]
            old, new = ([max(view.shape) for view in each] for each in views)
            assert new == pytest.approx(np.array(old) / 2, abs=2), tta


def test_a_range_of_scales_keeps_its_ends_and_stays_uniform():
    test = [dict(type="Resize", scale=(133, 80), keep_ratio=True)]
    train = [dict(type="RandomResize", scale=[(133, 48), (133, 96)], keep_ratio=True)]
    sized = at_size(train, 200, (64, 48), test)
    sides = [side(sized, (64, 48), seed) for seed in range(400)]
    assert np.quantile(sides, (0, 0.5, 1)) == pytest.approx((120, 180, 240), abs=6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "yolox/yolox_s_8xb8-300e_coco.py",
            dict(Mosaic=(320, 320), RandomAffine=(-160, -160), MixUp=(320, 320), Resize=(320, 320)),
        ),
        (
            "rtmdet/rtmdet_l_8xb32-300e_coco.py",
            dict(
                CachedMosaic=(320, 320),
                RandomResize=(640, 640),
                RandomCrop=(320, 320),
                Pad=(320, 320),
                CachedMixUp=(320, 320),
            ),
        ),
        # Its crop comes first, and so is in the pixels of the file.
        (
            "centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py",
            dict(RandomCenterCropPad=(512, 512), Resize=(320, 320)),
        ),
    ],
)
def test_mmdetections_own_pipelines(name, expected):
    sized = at_size(stock_config(name).train_pipeline, 320, (640, 640))
    keys = ("img_scale", "border", "scale", "crop_size", "size")
    assert {step["type"]: step[key] for step in sized for key in keys if key in step} == expected


def test_steps_within_wrappers_are_set():
    cfg = stock_config("detr/detr_r50_8xb2-150e_coco.py")
    sized = at_size(cfg.train_pipeline, 200, (640, 480), cfg.test_dataloader.dataset.pipeline)
    plain, cropped = sized[3]["transforms"]
    assert [plain[0]["scales"][end] for end in (0, -1)] == [(120, 120), (200, 200)]
    assert cropped[1]["crop_size"] == (64, 120)


@pytest.mark.parametrize(
    ("pipeline", "size", "cause"),
    [
        (
            [dict(type="LoadImageFromFile"), dict(type="Pad", size=(64, 64))],
            32,
            "none of the steps",
        ),
        ([dict(type="Zoom"), dict(type="MyCrop", size=100)], 32, "MyCrop"),
        ([dict(type="Zoom")], 0, "whole number"),
        ([dict(type="Zoom")], (64, 48), "whole number"),
    ],
)
def test_a_size_that_cannot_be_set_is_an_error(pipeline, size, cause):
    with pytest.raises(UserError, match=cause):
        at_size(pipeline, size, None)
