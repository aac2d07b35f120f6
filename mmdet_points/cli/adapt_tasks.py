"""Fits a head that has `tasks` to the masks and the skeleton of the data, or of its checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..datasets import Annotations, read_annotations
from ..errors import UserError
from ..geometry.landmarks import CONTOUR_POINTS, Skeleton, sigmas_of
from .adapt_data import HEAD, POSE_BRANCH, annotations_of, dataset_key, file_of, tasks_of
from .settings import Settings


def fit_to_data(settings: Settings, loops: Sequence[str]) -> None:
    """Drops the branches that nothing in the training set labels, and takes its skeleton."""
    tasks, annotations = tasks_of(settings), annotations_of(settings, "train")
    if not tasks or annotations is None:
        return
    keypoint_file = file_of(settings, "train", "keypoint_file") if "keypoints" in tasks else None
    poses = read_annotations(keypoint_file, ["keypoints"]) if keypoint_file else annotations
    kept = [
        task for task in tasks if task in (poses if task == "keypoints" else annotations).labelled
    ]
    lead = settings.get(f"{HEAD}.classify_at") or tasks[0]
    if lead not in kept:
        raise UserError(f"This model learns {lead}, for which {annotations.path} has no labels.")
    if kept != tasks:
        settings.adapt(f"{HEAD}.tasks", kept, "the data labels no more")
    skeleton = skeleton_for(settings, poses) if "keypoints" in kept else None
    _use(settings, skeleton)
    share_skeleton(settings, loops)
    if settings.get("val_evaluator.keypoint_min_area") and skeleton is not None:
        areas = poses.xywh[list(poses.keypoints), 2:].prod(1)
        if (areas <= settings.get("val_evaluator.keypoint_min_area")).mean() > 0.05:
            _keep_small_poses(settings)


def fit_to_checkpoint(settings: Settings, trained: Mapping[str, Any]) -> None:
    """`trained` is the config that the checkpoint holds, if any."""
    if not tasks_of(settings):
        return
    head = dict(contour_points=CONTOUR_POINTS) | trained.get("model", {}).get("bbox_head", {})
    if set(head.get("tasks", [None])) <= set(tasks_of(settings)):
        head["classify_at"] = head.get("classify_at") or head["tasks"][0]
        for name in ("tasks", "classify_at", "contour_points"):
            settings.adapt(f"{HEAD}.{name}", head[name], "the checkpoint's")
    evaluator = trained.get("test_evaluator")
    if isinstance(evaluator, Mapping) and evaluator.get("keypoint_min_area") == 0:
        _keep_small_poses(settings)
    pose = head.get("branches", {}).get("pose") or head
    skeleton = pose.get("skeleton") or settings.get(_skeleton_key(settings))
    has_poses = "keypoints" in tasks_of(settings)
    _use(settings, _with_choices(settings, skeleton) if has_poses else None)


def _skeleton_key(settings: Settings) -> str:
    return f"{POSE_BRANCH if settings.get(POSE_BRANCH) else HEAD}.skeleton"


def _keep_small_poses(settings: Settings) -> None:
    for key in (f"{loop}_evaluator.keypoint_min_area" for loop in ("val", "test")):
        if settings.get(key) and settings.get(key) == settings.get("recipe.keypoint_min_area"):
            settings.adapt(key, 0, "many poses are that small")


def skeleton_for(settings: Settings, annotations: Annotations) -> Skeleton:
    """The file's skeleton. What the file leaves open comes from the config's, if that has the same
    joints, as with COCO's sigmas. The config's top-level `skeleton` overrides both."""
    joints, known = annotations.joints(), settings.get(_skeleton_key(settings)) or {}
    skeleton = dict(annotations.skeleton or {})
    for key in ("flip_pairs", "sigmas") if list(known.get("joints", ())) == joints else ():
        if skeleton[key] is None:
            skeleton[key] = known[key]
    return _with_choices(settings, skeleton)


def _with_choices(settings: Settings, found: Skeleton) -> Skeleton:
    skeleton = {**found, **(settings.cfg.get("skeleton") or {})}
    joints, skeleton["sigmas"] = skeleton["joints"], sigmas_of(skeleton)
    if skeleton["flip_pairs"]:  # --cfg-options reads a name such as 2 as a number
        skeleton["flip_pairs"] = [tuple(map(str, pair)) for pair in skeleton["flip_pairs"]]
    if len(skeleton["sigmas"]) != len(joints):
        raise UserError(f"There are {len(skeleton['sigmas'])} sigmas for the joints {joints}.")
    for pair in skeleton["flip_pairs"] or ():
        if len(pair) != 2 or not all(joint in joints for joint in pair):
            raise UserError(f"The flip pair {pair} is not two of the joints {joints}.")
    return skeleton


def _use(settings: Settings, skeleton: Skeleton | None) -> None:
    (settings.get(POSE_BRANCH) or settings.get(HEAD)).skeleton = skeleton
    if skeleton is not None:
        settings.changes.append(f"{_skeleton_key(settings)}: {skeleton}")


def share_skeleton(settings: Settings, loops: Sequence[str]) -> None:
    """Tells the data sets and the evaluators the head's tasks and skeleton."""
    head, tasks = settings.get(HEAD), tasks_of(settings)
    skeleton = settings.get(_skeleton_key(settings))
    for loop in loops if tasks else ():
        key = dataset_key(settings, loop)
        is_ours = loop == "train" or settings.get(f"{loop}_evaluator.type") == "PointCocoMetric"
        if key is None or settings.get(f"{key}.type") != "PointCocoDataset" or not is_ours:
            continue  # parts of the user's own choosing are the user's to configure
        dataset = settings.get(key)
        dataset.metainfo = dict(dataset.get("metainfo") or {}, skeleton=skeleton)
        if loop == "train":
            settings.adapt(f"{key}.tasks", tasks)
            settings.adapt(f"{key}.contour_points", head.get("contour_points", CONTOUR_POINTS))
        else:
            # A mask has a box. The bounds of keypoints are not the object's box.
            has_box = tasks == ["segm"] or settings.get(POSE_BRANCH)
            predicted = ["bbox", *tasks] if has_box else tasks
            keypoint_file = file_of(settings, loop, "keypoint_file")
            settings.adapt(f"{loop}_evaluator.predicted", predicted)
            settings.adapt(f"{loop}_evaluator.keypoint_file", keypoint_file and str(keypoint_file))
    if skeleton is not None and skeleton["flip_pairs"] is None:
        _never_flip(settings, loops)


def _never_flip(settings: Settings, loops: Sequence[str]) -> None:
    steps = list(settings.get("tta_pipeline") or ())
    if "train" in loops:
        steps += settings.get(f"{dataset_key(settings, 'train')}.pipeline") or ()
    off = dict(
        RandomFlip=dict(prob=0.0),
        RandomCropWarp=dict(flip_prob=0.0),
        FlipAndScaleViews=dict(flip=False),
    )
    for step in steps:
        step.update(off.get(step["type"], {}))
    if settings.get("tta_model.test_cfg.flip"):
        settings.adapt("tta_model.test_cfg.flip", False)
    settings.changes.append(
        "no mirroring (the joints' names do not tell left from right; set skeleton.flip_pairs, "
        "to [] if there are none)"
    )
