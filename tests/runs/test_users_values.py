"""A value that the user set wins, however they wrote it; all else follows the data."""

from pathlib import Path

import pytest
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config
from mmengine.hooks import EMAHook

from mmdet_points.datasets.synthetic import CLASSES
from mmdet_points.engine.checkpoint_format import read_checkpoint
from mmdet_points.models.detectors import PointDetector
from mmdet_points.runs import Draft, prepared_for_training
from tests.helpers import CONFIGS, ROOT
from tests.runs.small import RETINANET, SEEDED, TINY, own_config, train_briefly

LR, R50 = "optim_wrapper.optimizer.lr", "reppoints_r50_fpn"
# Each is what the shipped config holds, so that only who wrote it tells the two apart.
PUBLISHED = {
    LR: 0.01,
    "train_cfg.max_epochs": 12,
    "train_cfg.val_interval": 1,
    "param_scheduler.warmup_steps": 500,
}


def nested(key, text, form="dict({}={})"):
    for name in reversed(key.split(".")):
        text = form.format(name, text)
    return text


def assignment(key, text):
    first, _, rest = key.partition(".")
    return f"{first} = {nested(rest, text)}"


def in_own_base(key, value):
    own_config(assignment(key, value), R50, "own_base.py")
    Path("own.py").write_text('_base_ = "own_base.py"\n')
    return "own.py"


def in_yaml(key, value):
    first, _, rest = key.partition(".")
    base = ROOT / "configs" / f"{R50}.py"
    Path("own.yaml").write_text(f"_base_: {base}\n{first}: {nested(rest, value, '{{{}: {}}}')}\n")
    return "own.yaml"


def by_update(key, value):
    parent, _, name = key.rpartition(".")
    return own_config(f"_base_.{parent}.update({name}={value})", R50)


def in_braces(key, value):
    first, _, rest = key.partition(".")
    return own_config(f"{first} = {nested(rest, value, '{{{!r}: {}}}')}", R50)


def on_a_named_part(key, value):
    first = key.partition(".")[0]
    return own_config(f"{first} = _base_.{first}\n{key} = {value}", R50)


WAYS = dict(
    literal=lambda key, value: own_config(assignment(key, value), R50),
    variable=lambda key, value: own_config(f"mine = {value}\n{assignment(key, 'mine')}", R50),
    expression=lambda key, value: own_config(assignment(key, f"{value} * 1"), R50),
    in_place=lambda key, value: own_config(f"_base_.{key} = {value}", R50),
    by_update=by_update,
    in_braces=in_braces,
    on_a_named_part=on_a_named_part,
    own_base=in_own_base,
    yaml=in_yaml,
)


@pytest.fixture(scope="module")
def adapted(few):
    draft = prepared_for_training(R50, data=few, device="cpu")
    values = {key: draft.get(key) for key in PUBLISHED}
    assert all(values[key] != value for key, value in PUBLISHED.items())
    return values


@pytest.mark.parametrize("key", PUBLISHED)
@pytest.mark.parametrize("way", WAYS)
def test_a_value_in_a_file_wins(way, key, few, adapted):
    draft = prepared_for_training(WAYS[way](key, PUBLISHED[key]), data=few, device="cpu")
    assert draft.get(key) == PUBLISHED[key]
    if key != LR:
        assert draft.get(LR) == adapted[LR]


@pytest.mark.parametrize("key", PUBLISHED)
def test_an_option_wins_by_a_dotted_key_or_as_a_dict(key, few):
    parent, _, name = key.rpartition(".")
    for options in ({key: PUBLISHED[key]}, {parent: {name: PUBLISHED[key]}}):
        assert prepared_for_training(R50, data=few, cfg_options=options).get(key) == PUBLISHED[key]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "optim_wrapper = dict(optimizer=dict(momentum=0.8))",
        "_base_.optim_wrapper.optimizer.momentum = 0.8",
        "optim_wrapper = _base_.optim_wrapper\noptim_wrapper.optimizer.momentum = 0.8",
    ],
)
def test_what_the_user_left_alone_is_still_adapted(text, few, adapted):
    draft = prepared_for_training(own_config(text, R50), data=few, device="cpu")
    assert {key: draft.get(key) for key in PUBLISHED} == adapted


@pytest.mark.parametrize("name", [CONFIGS[0], "lsnet_multi_tiny.py", "reppoints_r50_fpn.py"])
def test_a_base_by_name_is_the_shipped_file(name):
    by_name = Draft(own_config("", name.removesuffix(".py"))).cfg
    assert by_name.to_dict() == Config.fromfile(ROOT / "configs" / name).to_dict()


def rate_of(run):
    optimizer = read_checkpoint(run.work_dir / "epoch_1.pth")["optimizer"]
    return optimizer["param_groups"][0]["initial_lr"]


@pytest.mark.parametrize(("in_file", "factor"), [(True, 1 / 4), (False, (1 / 4) ** 0.5)])
def test_auto_scale_lr_does_not_scale_a_second_time(in_file, factor, few):
    """By MMDetection's linear rule if the user's file asks for it, and else by ours for Adam."""
    config = own_config(f"auto_scale_lr = dict(enable={in_file}, base_batch_size=4)")
    run = train_briefly(few, "run", config, batch_size=1, auto_scale_lr=not in_file)
    assert rate_of(run) == pytest.approx(4e-3 * factor)
    again = train_briefly(few, "again", run.work_dir / "own_as_run.py")
    assert rate_of(again) == rate_of(run)


def test_auto_scale_lr_still_scales_an_mmdetection_config(few):
    Path("retinanet.py").write_text(RETINANET)
    run = train_briefly(few, "run", "retinanet.py", batch_size=4, auto_scale_lr=True)
    assert rate_of(run) == pytest.approx(0.01 * 4 / 16)


MOSAIC = """
plain = _base_.train_dataloader.dataset
train_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type="MultiImageMixDataset",
        dataset=dict(plain, pipeline=plain.pipeline[:2]),
        pipeline=[dict(type="Mosaic", img_scale=(64, 64)), dict(type="PackPointInputs")],
    )
)
"""
ADAPTED = (*PUBLISHED, "model.bbox_head.num_classes", "val_dataloader", "val_evaluator")


def assert_adapted_alike(config, data):
    own, shipped = (prepared_for_training(c, data=data, batch_size=2) for c in (config, TINY))
    assert {key: own.get(key) for key in ADAPTED} == {key: shipped.get(key) for key in ADAPTED}
    return own


def test_a_mosaic_is_adapted_like_a_plain_data_set(few):
    draft = assert_adapted_alike(own_config(MOSAIC), few)
    dataset = DATASETS.build(draft.get("train_dataloader.dataset"))
    assert len(dataset) == 4 and dataset.metainfo["classes"] == CLASSES
    run = train_briefly(few, "run", own_config(MOSAIC))
    assert read_checkpoint(run.best)["mmdet_points"]["classes"] == list(CLASSES)


def test_a_subclass_of_our_detector_is_adapted_like_it(few, monkeypatch):
    monkeypatch.setitem(MODELS.module_dict, "Mine", type("Mine", (PointDetector,), {}))
    config = own_config("model = dict(type='Mine')")
    assert_adapted_alike(config, few)
    draft = prepared_for_training(config, data=few, precision="bf16", device="cpu")
    assert draft.get("model.precision") == "bf16"


EMA = "custom_hooks = [dict(type='EMAHook', momentum=0.5)]"


@pytest.mark.parametrize("as_option", [False, True])
def test_the_users_hooks_join_ours(few, as_option):
    def hooks(config, **keywords):
        draft = prepared_for_training(config, data=few, **keywords)
        return sorted(hook["type"] for hook in draft.get("custom_hooks"))

    options = dict(cfg_options=dict(custom_hooks=[dict(type="EMAHook")]))
    own = hooks(TINY, **options) if as_option else hooks(own_config(EMA))
    assert own == sorted([*hooks(TINY), "EMAHook"])
    assert {"CompileHook", "PointCheckpointHook", "EpochSeedHook", "SyncBuffersHook"} <= set(own)


def test_best_holds_only_the_averaged_weights(few, monkeypatch):
    averaged, trained, before_validation = {}, {}, EMAHook.before_val_epoch

    def note_both(hook, runner):
        averaged.update({n: v.clone() for n, v in hook.ema_model.module.named_parameters()})
        trained.update({n: v.clone() for n, v in hook.src_model.named_parameters()})
        before_validation(hook, runner)

    monkeypatch.setattr(EMAHook, "before_val_epoch", note_both)
    run = train_briefly(few, "run", own_config(EMA), batch_size=1, cfg_options=SEEDED)
    best = read_checkpoint(run.best)
    assert not {"ema_state_dict", "optimizer"} & best.keys()
    assert all(best["state_dict"][name].equal(values) for name, values in averaged.items())
    assert not all(trained[name].equal(values) for name, values in averaged.items())
