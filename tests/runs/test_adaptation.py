"""What `train` does to a config, before anything runs."""

import math

import pytest

from mmdet_points.datasets.synthetic import CLASSES
from mmdet_points.errors import UserError
from mmdet_points.runs import Draft
from tests.helpers import CONFIGS, ROOT, STOCK_CONFIGS, adapted_config, copy_with_edits

LR = "optim_wrapper.optimizer.lr"


@pytest.fixture
def adapted(shapes):
    return lambda config, *flags: adapted_config(config, shapes, *flags)


def own_config(tmp_path, text):
    path = tmp_path / "own.py"
    path.write_text(f"_base_ = {str(ROOT / 'configs' / 'reppoints_r50_fpn.py')!r}\n{text}\n")
    return path


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_states_the_recipe_that_it_holds(name):
    cfg = Draft(name).cfg
    assert cfg.optim_wrapper.optimizer.lr == cfg.recipe.lr
    assert cfg.param_scheduler.warmup_steps == cfg.recipe.warmup_steps
    assert cfg.train_cfg.max_epochs == cfg.recipe.epochs


def test_the_published_batch_and_a_long_run_change_nothing(adapted):
    draft = adapted("reppoints_r50_fpn.py", "--batch-size", 16, "--epochs", 5000)
    assert (draft.get(LR), draft.get("param_scheduler.warmup_steps")) == (0.01, 500)


def test_the_rate_follows_the_batch(adapted):
    assert adapted("reppoints_r50_fpn.py").get(LR) == pytest.approx(0.01 * 2 / 16)
    accumulating = ("--cfg-options", "optim_wrapper.accumulative_counts=4")
    assert adapted("reppoints_r50_fpn.py", *accumulating).get(LR) == pytest.approx(0.01 * 8 / 16)
    adam = adapted("reppoints_r18_fpn.py", "--batch-size", 2)
    assert adam.get(LR) == pytest.approx(3e-4 * math.sqrt(2 / 8))
    assert any(change.startswith(f"{LR}: 0.0003 -> 0.00015") for change in adam.changes)


def test_little_data_gets_more_epochs_and_a_short_run_a_short_warm_up(adapted):
    assert adapted("reppoints_r50_fpn.py").get("train_cfg.max_epochs") == math.ceil(5000 / 16)
    short = adapted("reppoints_r50_fpn.py", "--epochs", 5)
    assert short.get("train_cfg.max_epochs") == 5
    assert short.get("param_scheduler.warmup_steps") == 4  # a tenth of 5 x 8 steps


def test_the_users_values_win(adapted, tmp_path):
    flags = adapted(
        "reppoints_r50_fpn.py", "--cfg-options", f"{LR}=0.01", "train_cfg.max_epochs=12"
    )
    assert (flags.get(LR), flags.get("train_cfg.max_epochs")) == (0.01, 12)
    text = "optim_wrapper = dict(optimizer=dict(lr=0.005))\ntrain_cfg = dict(max_epochs=3)"
    in_file = adapted(own_config(tmp_path, text))
    assert (in_file.get(LR), in_file.get("train_cfg.max_epochs")) == (0.005, 3)


def test_a_published_value_stated_in_the_users_file_wins_too(adapted, tmp_path):
    text = "optim_wrapper = dict(optimizer=dict(lr=0.01))\n_base_.train_cfg.max_epochs = 12"
    draft = adapted(own_config(tmp_path, text))
    assert (draft.get(LR), draft.get("train_cfg.max_epochs")) == (0.01, 12)


def test_a_fixed_schedule_is_not_outlasted(adapted, tmp_path):
    text = "param_scheduler = [dict(type='MultiStepLR', milestones=[8, 11])]"
    assert adapted(own_config(tmp_path, text)).get("train_cfg.max_epochs") == 12


def test_a_stock_data_set_refuses_classes_in_another_order(adapted, shapes, tmp_path):
    data = copy_with_edits(shapes, tmp_path, lambda c: c["categories"].reverse(), ["val"])
    with pytest.raises(UserError, match="numbers classes as"):
        adapted(STOCK_CONFIGS / "retinanet/retinanet_r50_fpn_1x_coco.py", "--data", data)


def test_a_dumped_config_is_not_adapted_twice(adapted, tmp_path):
    once = adapted("reppoints_r50_fpn.py")
    once.cfg.dump(tmp_path / "dumped.py")
    assert adapted(tmp_path / "dumped.py").changes == []


def test_a_class_count_that_contradicts_the_data_stops_the_run(adapted, tmp_path):
    with pytest.raises(UserError, match="num_classes is 2, but there are 4 classes"):
        adapted(own_config(tmp_path, "model = dict(bbox_head=dict(num_classes=2))"))


def test_stock_configs_take_data_and_epochs_and_keep_their_rate(adapted, shapes):
    two_stage = adapted(STOCK_CONFIGS / "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", "--epochs", 3)
    assert two_stage.get("model.roi_head.mask_head.num_classes") == 4
    assert two_stage.get("param_scheduler.drops") == [8 / 12, 11 / 12]
    assert two_stage.get(LR) == 0.02
    assert two_stage.get("val_evaluator.ann_file") == str(shapes / "annotations/instances_val.json")
    repeated = adapted(STOCK_CONFIGS / "centernet/centernet_r18_8xb16-crop512-140e_coco.py")
    assert repeated.get("train_dataloader.dataset.dataset.metainfo.classes") == CLASSES


def test_yoloxs_mosaic_takes_data(adapted, shapes):
    draft = adapted(STOCK_CONFIGS / "yolox/yolox_s_8xb8-300e_coco.py")
    inner = draft.get("train_dataloader.dataset.dataset")
    assert inner.ann_file == str(shapes / "annotations/instances_train.json")
    assert inner.metainfo.classes == CLASSES and draft.get("model.bbox_head.num_classes") == 4


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("pascal_voc/retinanet_r50_fpn_1x_voc0712.py", "`data` needs"),
        ("rtmdet/rtmdet_s_8xb32-300e_coco.py", "`epochs` can restate only"),
        ("retinanet/retinanet_r50_fpn_90k_coco.py", "trains by epochs"),
    ],
)
def test_other_stock_shapes_are_refused(adapted, config, cause):
    with pytest.raises(UserError, match=cause):
        adapted(STOCK_CONFIGS / config, "--epochs", 3)
