"""Real exports, and the mistakes and odd files on which stock goes wrong."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS, METRICS

from mmdet_points.datasets.synthetic import CLASSES
from mmdet_points.engine.checkpoint_format import read_checkpoint
from mmdet_points.errors import UserError
from tests.helpers import ROOT, adapted_config, copy_with_edits, logged, real_data, run_command

TINY = "reppoints_tiny.py"
EXPORTS = dict(
    cvat_polygons=(29, "annotations/instances_default.json", "images/default"),
    cvat_brush_masks=(75, "annotations/instances_default.json", "images"),
    labelstudio_boxes_windows=(394, "result.json", "images"),
    labelstudio_boxes=(11, "result.json", "images"),
    roboflow_boxes=(376, "train/_annotations.coco.json", "train"),
    labelme2coco_package=(404, "dataset.json", "."),
    labelme_example=(12, "annotations.json", "."),
    via_string_ids=(18, "via_export_coco.json", "."),
    mediapipe_minimal=(17, "train/labels.json", "train/images"),
)


def objects_and_oracle_ap(draft):
    """How many objects the run's two data sets hold, and what those score as detections."""
    datasets = [
        DATASETS.build(draft.get(f"{loop}_dataloader.dataset")) for loop in ("train", "val")
    ]
    metric = METRICS.build(draft.cfg.val_evaluator)
    metric.dataset_meta, count = datasets[1].metainfo, 0
    records = [dataset.get_data_info(i) for dataset in datasets for i in range(len(dataset))]
    for record in records if draft.get("held_out") else records[len(datasets[0]) :]:
        objects = [found for found in record["instances"] if not found["ignore_flag"]]
        instances = dict(
            bboxes=torch.tensor([found["bbox"] for found in objects]).view(-1, 4),
            labels=torch.tensor([found["bbox_label"] for found in objects]),
            scores=torch.ones(len(objects)),
        )
        count += len(objects)
        metric.process(
            None,
            [dict(record, ori_shape=(record["height"], record["width"]), pred_instances=instances)],
        )
    return count, metric.evaluate(len(metric.results))["coco/bbox_mAP"]


@pytest.mark.parametrize("name", EXPORTS)
def test_a_real_export_keeps_every_annotation_and_scores_one(name, tmp_path):
    count, file_name, folder = EXPORTS[name]
    source = real_data("tool-exports") / "annotations" / f"{name}.json"
    (tmp_path / file_name).parent.mkdir(exist_ok=True)
    shutil.copy(source, tmp_path / file_name)
    for image in json.loads(source.read_bytes())["images"]:
        listed = Path(image["file_name"].replace("\\", "/"))
        path = tmp_path / folder / (listed if folder == "." else listed.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        blank = np.zeros((image.get("height", 2000), image.get("width", 2000)), np.uint8)
        path.write_bytes(cv2.imencode(".jpg", blank)[1].data)
    with logged() as lines:
        draft = adapted_config(TINY, tmp_path)
        assert objects_and_oracle_ap(draft) == (count, pytest.approx(1))
    assert any("do not fit their boxes" in line for line in lines) == (name == "cvat_polygons")
    assert "pieces" not in draft.get("train_dataloader.dataset.metainfo.classes")


def every(section, **fields):
    def edit(content):
        for index, record in enumerate(content[section]):
            for field, change in fields.items():
                record[field] = change(record.get(field), index)
                if record[field] is ...:
                    del record[field]

    return edit


def text_ids(kind, section):
    def edit(content):
        every(section, id=lambda old, _: f"x{old}")(content)
        every("annotations", **{f"{kind}_id": lambda old, _: f"x{old}"})(content)

    return edit


def category_zero(content):
    every("categories", id=lambda old, _: old - 1)(content)
    every("annotations", category_id=lambda old, _: old - 1)(content)


VARIANTS = dict(
    other_scripts=every("categories", name=lambda old, _: f"血球 {old}"),
    category_zero=category_zero,
    unsorted_categories=lambda content: content["categories"].reverse(),
    text_image_ids=text_ids("image", "images"),
    text_category_ids=text_ids("category", "categories"),
    repeated_ids=every("annotations", id=lambda *_: 1),
    text_ids=every("annotations", id=lambda old, _: f"x{old}"),
    ids_from_zero=every("annotations", id=lambda _, index: index),
    no_iscrowd=every("annotations", iscrowd=lambda *_: ...),
    no_area=every("annotations", area=lambda *_: ...),
    area_zero=every("annotations", area=lambda *_: 0),
    no_boxes=every("annotations", bbox=lambda *_: ...),
    mixed_image_ids=every("annotations", image_id=lambda old, _: str(old)),
    backslashes=every("images", file_name=lambda old, _: f"images\\{old}"),
    no_sizes=every("images", width=lambda *_: ..., height=lambda *_: ...),
)


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_odd_file_gives_what_the_clean_one_does(shapes, tmp_path, variant):
    clean = json.loads((shapes / "annotations/instances_val.json").read_text())["annotations"]
    draft = adapted_config(TINY, copy_with_edits(shapes, tmp_path, VARIANTS[variant]))
    assert objects_and_oracle_ap(draft) == (len(clean), pytest.approx(1))


def names(*classes):
    return f"train_dataloader = dict(dataset=dict(metainfo=dict(classes={classes})))\n"


def count(classes):
    return f"model = dict(bbox_head=dict(num_classes={classes}))\n"


MISTAKES = dict(
    no_names=("", CLASSES),
    another_order=(names(*CLASSES[::-1]), CLASSES[::-1]),  # and only for training
    all_in_the_wrong_case=(names(*map(str.upper, CLASSES)), "'FIGURE'.* do not fit .*'figure'"),
    one_in_the_wrong_case=(names("Figure", *CLASSES[1:]), "'Figure'.* do not fit .*'figure'"),
    count_left_at_80=(names(*CLASSES) + count(80), CLASSES),
    count_too_high=(count(5), "num_classes is 5, but there are 4"),
    count_too_low=(count(3), "num_classes is 3, but there are 4"),
    comma_forgotten=(names("star").replace(",)", ")"), ("star",)),
    evaluator_on_another_file=("val_evaluator = dict(ann_file='other.json')", CLASSES),
)


@pytest.mark.parametrize("base", [TINY, "centernet_tiny.py"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_config_mistake_is_mended_or_explained(shapes, tmp_path, base, mistake):
    text, outcome = MISTAKES[mistake]
    config = tmp_path / "own.py"
    config.write_text(
        f"_base_ = {str(ROOT / 'configs' / base)!r}\n{text}\n"
        # The same nesting suits every config.
        + "".join(
            f"_base_.{loop}_dataloader.dataset.update(data_root={str(shapes)!r}, "
            f"ann_file='annotations/instances_{loop}.json', data_prefix=dict(img='images'))\n"
            for loop in ("train", "val")
        )
    )
    if isinstance(outcome, str):
        with pytest.raises(UserError, match=outcome):
            objects_and_oracle_ap(adapted_config(config, ""))
        return
    draft = adapted_config(config, "")
    assert draft.get("model.bbox_head.num_classes") == len(outcome)
    assert objects_and_oracle_ap(draft)[1] == pytest.approx(1)
    record = DATASETS.build(draft.cfg.val_dataloader.dataset).get_data_info(0)
    content = json.loads((shapes / "annotations/instances_val.json").read_text())
    true_names = [
        CLASSES[a["category_id"] - 1]
        for a in content["annotations"]
        if a["image_id"] == record["img_id"]
    ]
    assert [outcome[found["bbox_label"]] for found in record["instances"]] == [
        n for n in true_names if n in outcome
    ]


def test_one_file_is_split_and_testing_keeps_to_the_held_out_images(shapes, tmp_path):
    data = tmp_path / "export"
    shutil.copytree(shapes / "images", data / "images")
    shutil.copy(shapes / "annotations/instances_train.json", data / "result.json")
    with logged() as lines:
        run_command("train", TINY, "--data", data, "--epochs", 1, "--work-dir", tmp_path / "run")
    held = (tmp_path / "run/held_out.txt").read_text().split()
    assert len(held) == 3 and any("16 images" in line and "4 classes" in line for line in lines)
    assert read_checkpoint(tmp_path / "run/best.pth")["meta"]["iter"] == -(-13 // 4)
    assert all(
        cv2.imread(str(tmp_path / "run" / n)).std() > 9 for n in ("curves.png", "predictions.jpg")
    )

    def shown(name, *flags):
        flags = (*flags, "--show-dir", tmp_path / name, "--work-dir", tmp_path)
        run_command("test", TINY, tmp_path / "run/best.pth", *flags)
        return sorted(path.name for path in (tmp_path / name).glob("[!.]*"))

    assert shown("val", "--data", data / "result.json") == held
    assert not set(shown("train", "--data", data, "--split", "train")) & set(held)
    assert len(shown("other", "--data", shapes)) == 5


def test_the_detection_limit_follows_dense_data(shapes, tmp_path):
    def crowd(content):
        content["annotations"] += content["annotations"][:1] * 250

    data = copy_with_edits(shapes, tmp_path, crowd, ["train"])
    test_cfg = adapted_config("triplets_tiny.py", data).cfg.model.test_cfg
    assert (test_cfg.max_per_img, test_cfg.peaks, test_cfg.pairs) == (400, 400, 4000)
    assert adapted_config("triplets_tiny.py", shapes).get("model.test_cfg.peaks") == 70


@pytest.mark.parametrize(
    "config",
    [
        TINY,
        "lsnet_multi_tiny.py",
        "centernet_pose_tiny.py",
        "triplets_tiny.py",
        "matrixnet_corners_tiny.py",
    ],
)
def test_check_data_counts_what_is_lost_and_draws_samples(shapes, tmp_path, capsys, config):
    def three_on_one_cell(content):
        figure = next(found for found in content["annotations"] if "keypoints" in found)
        content["annotations"] = [figure] * 3

    data = copy_with_edits(shapes, tmp_path / "data", three_on_one_cell)
    run_command("check_data", config, "--data", data, "--out", tmp_path / "samples.png")
    output = capsys.readouterr().out
    assert re.search(r"\| figure +\| 3 +\| 0 +\| 3 +\| 0 +\| 0 +\| 3 +\| 3 ", output)
    assert re.search("Of the 3 objects in 16 .* loses 2 that share .* and 0 that have no", output)
    assert cv2.imread(str(tmp_path / "samples.png")).shape[1] > 2000


def test_an_image_in_both_splits_is_not_trained_on(shapes, tmp_path):
    content = json.loads((shapes / "annotations/instances_train.json").read_text())
    (tmp_path / "images").symlink_to(shapes / "images")
    (tmp_path / "all.json").write_text(json.dumps(content))
    kept = [found for found in content["annotations"] if found["image_id"] <= 3]
    (tmp_path / "val.json").write_text(
        json.dumps(dict(content, images=content["images"][:3], annotations=kept))
    )
    dataset = DATASETS.build(adapted_config(TINY, tmp_path).cfg.train_dataloader.dataset)
    assert [dataset.get_data_info(i)["img_id"] for i in range(len(dataset))] == list(range(4, 17))


def test_a_dumped_config_forgets_the_split_of_its_run(shapes, tmp_path):
    (tmp_path / "images").symlink_to(shapes / "images")
    shutil.copy(shapes / "annotations/instances_train.json", tmp_path / "result.json")
    adapted_config(TINY, tmp_path).cfg.dump(tmp_path / "dumped.py")
    cfg = adapted_config(tmp_path / "dumped.py", shapes).cfg
    assert [len(DATASETS.build(cfg[f"{n}_dataloader"].dataset)) for n in ("train", "val")] == [
        16,
        5,
    ]


def test_all_16_bit_images_are_scaled_alike(shapes, tmp_path):
    data = copy_with_edits(
        shapes, tmp_path, every("images", file_name=lambda _, i: f"deep/{i}.png")
    )
    (data / "deep").mkdir()
    for index in range(16):
        pixels = np.full((240, 320), 800 if index else 4000, np.uint16)
        pixels[0, 0] = 65535  # a hot one
        cv2.imwrite(str(data / f"deep/{index}.png"), pixels)
    (data / "annotations/instances_val.json").unlink()
    cfg = adapted_config(TINY, data).cfg
    dataset = DATASETS.build(cfg.val_dataloader.dataset)
    assert cfg.bit_depth == 12 and dataset[len(dataset) - 1]["inputs"][0, 99, 99] == 800 // 16


def test_a_config_in_the_work_directory_is_not_overwritten(trained, shapes, tmp_path):
    text = f"_base_ = {str(ROOT / 'configs' / TINY)!r}\n"
    (tmp_path / "own.py").write_text(text)
    run_command(
        "test", tmp_path / "own.py", trained / "best.pth", "--data", shapes, "--work-dir", tmp_path
    )
    assert (tmp_path / "own.py").read_text() == text
