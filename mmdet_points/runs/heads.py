"""Fits a head to the labels and the skeleton of the data, or to those of its checkpoint."""

from collections.abc import Iterable, Mapping
from typing import Any

from mmdet.registry import METRICS, MODELS

from ..datasets import Annotations
from ..datasets.spec import DataSpec
from ..errors import UserError
from ..evaluation import PointCocoMetric
from ..geometry.landmarks import CONTOUR_POINTS, Skeleton, sigmas_of
from ..models.heads import HeadTasks, PointHead
from ..tasks import TASKS
from .config_files import value_at
from .draft import Draft

HEAD = "model.bbox_head"
_MANY_SMALL_POSES = 0.05
_WITHOUT_MIRRORING = dict(
    RandomFlip=dict(prob=0.0),
    RandomCropWarp=dict(flip_prob=0.0),
    FlipAndScaleViews=dict(flip=False),
)


def declared_tasks(draft: Draft) -> HeadTasks:
    """A head that declares nothing, as MMDetection's do not, has the tasks of a plain one."""
    head = draft.class_at(HEAD, MODELS)
    declaring: Any = head if issubclass(head, PointHead) else PointHead
    return declaring.declared_tasks(draft.get(HEAD) or {})


def learns_poses(draft: Draft) -> list[str]:
    """The model's tasks that have a skeleton."""
    return [task for task in declared_tasks(draft).learned if TASKS[task].has_skeleton]


def is_pose_model(draft: Draft) -> bool:
    """Such a model detects only the classes that have a skeleton."""
    return TASKS[declared_tasks(draft).lead].has_skeleton


def fit_to_data(draft: Draft, spec: DataSpec) -> None:
    """Drops the branches that nothing in the training set labels, and takes its skeleton."""
    tasks, poses = declared_tasks(draft), spec.main.poses
    if not tasks.learned:
        return
    if tasks.lead not in spec.labelled:
        path = spec.main.annotations.path
        raise UserError(f"This model learns {tasks.lead}, for which {path} has no labels.")
    if not spec.labelled.issuperset(tasks.learned):
        kept = [task for task in tasks.learned if task in spec.labelled]
        draft.set(f"{HEAD}.tasks", kept, "the data labels no more")
    _use_skeleton(draft, tasks, skeleton_for(draft, poses) if learns_poses(draft) else None)
    if learns_poses(draft) and (least := draft.get("val_evaluator.keypoint_min_area")):
        areas = poses.xywh[list(poses.keypoints), 2:].prod(1)
        if (areas <= least).mean() > _MANY_SMALL_POSES:
            _keep_small_poses(draft)


def fit_to_checkpoint(draft: Draft, trained: Mapping[str, Any]) -> None:
    """`trained` is the config that the checkpoint holds, if any."""
    tasks = declared_tasks(draft)
    if not tasks.learned:
        return
    head: dict[str, Any] = dict(contour_points=CONTOUR_POINTS) | (value_at(trained, HEAD) or {})
    if set(head.get("tasks", [None])) <= set(tasks.learned):
        head["classify_at"] = head.get("classify_at") or head["tasks"][0]
        for name in ("tasks", "classify_at", "contour_points"):
            is_known = draft.get(f"{HEAD}.{name}") is not None
            draft.set(f"{HEAD}.{name}", head[name], "the checkpoint's" if is_known else None)
    if value_at(trained, "test_evaluator.keypoint_min_area") == 0:
        _keep_small_poses(draft)
    skeleton = value_at(head, tasks.skeleton_key or "") or _skeleton(draft)
    _use_skeleton(draft, tasks, _with_choices(draft, skeleton) if learns_poses(draft) else None)


def skeleton_for(draft: Draft, annotations: Annotations) -> Skeleton:
    """The file's skeleton. What the file leaves open comes from the config's, if that has the same
    joints, as with COCO's sigmas. The config's top-level `skeleton` overrides both."""
    joints, known = annotations.joints(), _skeleton(draft) or {}
    skeleton = dict(annotations.skeleton or {})
    is_known = list(known.get("joints", ())) == joints
    for key in ("flip_pairs", "sigmas") if is_known else ():
        if skeleton[key] is None:
            skeleton[key] = known[key]
    return _with_choices(draft, skeleton)


def share_tasks(draft: Draft, spec: DataSpec) -> None:
    """Tells the data sets and the evaluators the head's tasks and skeleton. Parts of the user's
    own choosing are the user's to configure."""
    tasks, skeleton = declared_tasks(draft), _skeleton(draft)
    for loop, part in spec.parts.items() if tasks.learned else ():
        key, evaluator = draft.dataset_key(loop), f"{loop}_evaluator"
        is_scored_by_us = issubclass(draft.class_at(evaluator, METRICS), PointCocoMetric)
        if not (draft.has_our_dataset(loop) and (loop == "train" or is_scored_by_us)):
            continue
        draft.set(f"{key}.metainfo", dict(draft.get(f"{key}.metainfo") or {}, skeleton=skeleton))
        if loop == "train":
            points = draft.get(f"{HEAD}.contour_points") or CONTOUR_POINTS
            draft.set(f"{key}.tasks", list(tasks.learned))
            draft.set(f"{key}.contour_points", points)
        else:
            own_file = None if part.poses is part.annotations else str(part.poses.path)
            draft.set(f"{evaluator}.predicted", list(tasks.predicted))
            draft.set(f"{evaluator}.keypoint_file", own_file)
    if skeleton is not None and skeleton["flip_pairs"] is None:
        _never_mirror(draft, spec.parts)


def _skeleton(draft: Draft) -> Any:
    key = declared_tasks(draft).skeleton_key
    return draft.get(f"{HEAD}.{key}") if key else None


def _use_skeleton(draft: Draft, tasks: HeadTasks, skeleton: Skeleton | None) -> None:
    if tasks.skeleton_key:
        owner, _, name = f"{HEAD}.{tasks.skeleton_key}".rpartition(".")
        draft.get(owner)[name] = skeleton
    if skeleton is not None:
        draft.changes.append(f"{HEAD}.{tasks.skeleton_key}: {skeleton}")


def _with_choices(draft: Draft, found: Skeleton) -> Skeleton:
    skeleton = {**found, **(draft.cfg.get("skeleton") or {})}
    joints, skeleton["sigmas"] = skeleton["joints"], sigmas_of(skeleton)
    if skeleton["flip_pairs"]:  # the command line reads a name such as 2 as a number
        skeleton["flip_pairs"] = [tuple(map(str, pair)) for pair in skeleton["flip_pairs"]]
    if len(skeleton["sigmas"]) != len(joints):
        raise UserError(f"There are {len(skeleton['sigmas'])} sigmas for the joints {joints}.")
    for pair in skeleton["flip_pairs"] or ():
        if len(pair) != 2 or not all(joint in joints for joint in pair):
            raise UserError(f"The flip pair {pair} is not two of the joints {joints}.")
    return skeleton


def _keep_small_poses(draft: Draft) -> None:
    for key in (f"{loop}_evaluator.keypoint_min_area" for loop in ("val", "test")):
        if draft.get(key):
            draft.adapt(key, 0, "many poses are that small")


def _never_mirror(draft: Draft, loops: Iterable[str]) -> None:
    keys = ["tta_pipeline", *(draft.pipeline_keys("train") if "train" in loops else ())]
    for step in (step for key in keys for step in draft.get(key) or ()):
        step.update(_WITHOUT_MIRRORING.get(step["type"], {}))
    if draft.get("tta_model.test_cfg.flip"):
        draft.set("tta_model.test_cfg.flip", False)
    draft.changes.append(
        "no mirroring (the joints' names do not tell left from right; set skeleton.flip_pairs, "
        "to [] if there are none)"
    )
