"""One setting each, from which the rest follows."""

import socket

import numpy as np
import pytest
import timm
import torch
from mmdet.registry import DATASETS, MODELS

from mmdet_points import Inferencer, evaluate, load_detector
from mmdet_points.errors import UserError
from mmdet_points.models.detectors import PointDetector
from mmdet_points.runs import prepared_for_training
from tests.runs.small import SEEDED, TINY, train_briefly

METHODS = ["reppoints_tiny", "lsnet_segm_tiny", TINY, "triplets_tiny", "matrixnet_corners_tiny"]
FROM_SCRATCH = {"model.backbone.init_cfg": None}


@pytest.fixture
def seen(monkeypatch):
    """The (height, width) of each image that a detector has predicted on, before padding."""
    shapes, test_step = [], PointDetector.test_step

    def note(model, batch):
        shapes.extend(tuple(image.shape[-2:]) for image in batch["inputs"])
        return test_step(model, batch)

    monkeypatch.setattr(PointDetector, "test_step", note)
    monkeypatch.setattr(PointDetector, "val_step", note)
    return shapes


def assert_seen_at(shape, seen, data, **keywords):
    run = train_briefly(data, "run", **keywords)
    validated = set(seen)
    seen.clear()
    evaluate(run.best, data=data)
    evaluate(run.best, data=data, config=keywords.get("config", TINY))
    tested = set(seen)
    seen.clear()
    Inferencer(run.best)(data / "images/00000.jpg")
    assert (validated, tested, set(seen)) == ({shape},) * 3
    return run


@pytest.mark.parametrize("config", ["reppoints_tiny", TINY])
def test_one_size_holds_for_validation_testing_and_prediction(config, few, seen):
    run = assert_seen_at((96, 128), seen, few, config=config, size=128)
    seen.clear()
    evaluate(run.best, data=few, size=64)
    assert set(seen) == {(48, 64)}


def test_a_scale_given_only_for_validation_is_the_one_that_predicts(few, seen):
    options = {"val_dataloader.dataset.pipeline.1.scale": (160, 128)}
    assert_seen_at((120, 160), seen, few, config="reppoints_tiny", cfg_options=options)


@pytest.mark.parametrize("config", METHODS)
def test_training_sees_objects_at_the_size_too(config, few):
    def typical_side(size):
        draft = prepared_for_training(config, data=few, size=size)
        dataset = DATASETS.build(draft.get("train_dataloader.dataset"))
        np.random.seed(0)
        samples = [dataset[index % 4]["data_samples"] for index in range(24)]
        return torch.cat([s.gt_instances.bboxes.widths for s in samples]).median().item()

    assert typical_side(512) / typical_side(128) == pytest.approx(4, rel=0.2)


def test_a_resumed_run_keeps_its_size(few, seen):
    train_briefly(few, "run", size=128)
    train_briefly(None, "run", resume=True, epochs=2)
    assert set(seen) == {(96, 128)}


@pytest.mark.parametrize("size", [64, 640])
@pytest.mark.parametrize("config", METHODS)
def test_the_same_size_again_changes_nothing(config, size, few):
    """As when a run is resumed from its saved config."""
    once = prepared_for_training(config, data=few, size=size)
    once.cfg.dump("saved.py")
    twice = prepared_for_training("saved.py", data=few, size=size)
    for key in ("train_dataloader", "val_dataloader", "tta_pipeline"):
        assert twice.get(key) == once.get(key)


def test_a_size_does_not_silently_replace_the_users_scale(few):
    key = "val_dataloader.dataset.pipeline.1.scale"
    try:
        draft = prepared_for_training(METHODS[0], data=few, size=128, cfg_options={key: (640, 512)})
    except UserError as refusal:
        assert "`size`" in str(refusal)
    else:
        assert draft.get(key) == (640, 512)


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It went online."))


@pytest.mark.parametrize("config", METHODS)
def test_a_backbones_name_is_all_that_it_takes(config, few, offline):
    name = "mobilenetv3_small_050"
    draft = prepared_for_training(config, data=few, backbone=name, precision="fp32", size=128)
    model = MODELS.build(draft.get("model"))
    dataset = DATASETS.build(draft.get("train_dataloader.dataset"))
    item = dataset[0]
    batch = model.data_preprocessor({key: [value] for key, value in item.items()}, True)
    assert model.parse_losses(model(**batch, mode="loss"))[0].isfinite()
    stem = timm.create_model(name).conv_stem.weight
    assert next(model.backbone.parameters()).shape == stem.shape


def test_a_run_on_another_backbone_resumes_tests_and_predicts_without_naming_it(few, offline):
    options = SEEDED | FROM_SCRATCH
    train_briefly(few, "run", backbone="mobilenetv3_small_050", size=128, cfg_options=options)
    run = train_briefly(None, "run", resume=True, epochs=2, cfg_options=options)
    assert type(load_detector(run.best).backbone).__name__ == "TimmBackbone"
    for config in (None, TINY):
        assert evaluate(run.best, data=few, config=config).metrics == run.metrics


def test_an_unknown_backbone_is_named(few, offline):
    with pytest.raises(UserError, match="resnet19"):
        prepared_for_training(TINY, data=few, backbone="resnet19")
