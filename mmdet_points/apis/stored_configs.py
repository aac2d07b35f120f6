"""Tests a checkpoint as its run validated it, taking only vetted parts of its config."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..engine.checkpoint_format import KEY, read_checkpoint
from ..errors import UserError
from ..runs import Draft, work_dirs
from ..runs.config_files import value_at
from .stored_pipelines import stored_steps
from .trusted import trusted

_LOADING = dict(type="LoadImageFromFile")


def stored_config(
    content: Mapping[str, Any], source: str | Path, with_data: bool
) -> dict[str, Any]:
    """A config for testing. `with_data`, it reads the files on which the run validated."""
    if KEY not in content:
        raise UserError(f"{source} was not written by mmdet_points, so name its config too.")
    trained = content[KEY]["config"]
    dataset = dict(type="PointCocoDataset", test_mode=True, pipeline=_pipeline(content, source))
    evaluator: dict[str, Any] = dict(type="PointCocoMetric")
    if value_at(trained, "val_evaluator.type") == "PointKittiMetric":
        evaluator = dict(type="PointKittiMetric")
    elif least := value_at(trained, "val_evaluator.keypoint_min_area"):
        evaluator.update(keypoint_min_area=float(least))
    views = {name: trusted(trained.get(name), source) for name in ("tta_model", "tta_pipeline")}
    return dict(
        views,
        default_scope="mmdet",
        model=dict(trusted(trained["model"], source), precision="auto"),
        test_cfg=dict(type="TestLoop"),
        test_dataloader=dict(
            batch_size=1,
            sampler=dict(type="DefaultSampler", shuffle=False),
            dataset=dataset | (_validation_files(content, Path(source)) if with_data else {}),
        ),
        test_evaluator=evaluator,
    )


def follow_validation(draft: Draft, content: Mapping[str, Any], source: str | Path) -> None:
    """A config's own resizing yields to the run's, unless it is the user's."""
    if not (draft.is_ours and KEY in content):
        return
    with suppress(UserError):  # a pipeline that we would not build leaves the config's
        stored = {
            f"{draft.dataset_keys('test')[0]}.pipeline": _pipeline(content, source),
            "tta_pipeline": trusted(content[KEY]["config"].get("tta_pipeline"), source),
        }
        for key, pipeline in stored.items():
            if pipeline and draft.get(key):
                draft.adapt(key, pipeline, "the checkpoint's")


def _pipeline(content: Mapping[str, Any], source: str | Path) -> list[dict[str, Any]]:
    return [dict(_LOADING), *stored_steps(content[KEY], source)]


def _validation_files(content: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """The best weights name no place, as they get shared. The run's last checkpoint does."""
    if "optimizer" not in content and (last := work_dirs.last_checkpoint(source.parent)):
        sibling = read_checkpoint(last)
        is_same_run = value_at(sibling, "meta.seed") == value_at(content, "meta.seed")
        content = sibling if is_same_run else content
    dataset = value_at(content, f"{KEY}.config.val_dataloader.dataset")
    keys = "data_root", "ann_file", "data_prefix.img", "keypoint_file"
    root, name, images, keypoints = (str(value_at(dataset, key) or "") for key in keys)
    has_places = "optimizer" in content or "request" not in content[KEY]
    if not (has_places and name and Path(root, name).exists()):
        raise UserError(f"{source} does not lead to the data that it was scored on. Pass `data`.")
    files: dict[str, Any] = dict(data_root=root, ann_file=name, data_prefix=dict(img=images))
    if bound := value_at(dataset, "held_out.bound"):
        files.update(held_out=dict(bound=int(bound), part="val"))
    return dict(files, keypoint_file=keypoints or None)
