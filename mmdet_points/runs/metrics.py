"""Turns `eval` and `out` into the test loop's evaluators."""

from collections.abc import Sequence
from typing import Any

from ..errors import UserError
from .draft import Draft
from .pickles import PickledResults

OUR_METRICS = ("PointCocoMetric", "PointKittiMetric")
_BY_NAME = dict(kitti="PointKittiMetric", fd="FalseDiscoveryMetric")


def is_pickle(out: object) -> bool:
    return str(out).endswith((".pkl", ".pickle"))


def choose(draft: Draft, asked: Sequence[str] | None, out: str | None) -> None:
    evaluator, kind = draft.cfg.test_evaluator, draft.get("test_evaluator.type")
    if kind in OUR_METRICS:
        draft.adapt("test_evaluator.classwise", True)
    chosen: dict[str, Any] = {kind: evaluator}
    if asked and not kind:
        raise UserError("`eval` needs a config with a single test_evaluator.")
    if asked:
        shared = dict(ann_file=evaluator.get("ann_file"), classwise=True)
        chosen = {
            _BY_NAME[name]: dict(shared, type=_BY_NAME[name]) for name in asked if name in _BY_NAME
        }
        if kind in chosen:
            chosen[kind] = evaluator
        if tasks := [task for task in asked if task not in _BY_NAME]:
            coco = dict(shared, type="PointCocoMetric") if kind in _BY_NAME.values() else evaluator
            chosen = {coco["type"]: dict(coco, metric=tasks), **chosen}
    if out and not is_pickle(out):
        is_json = out.endswith(".json")
        writer = chosen.get("PointCocoMetric" if is_json else "PointKittiMetric")
        if writer is None and is_json and kind not in OUR_METRICS:
            raise UserError(
                "For a config of MMDetection's, write JSON with test_evaluator.outfile_prefix."
            )
        if writer is None:
            raise UserError(
                f"`out` {out} does not suit these scores. It takes a .json file with `eval` bbox, "
                "segm or keypoints, a folder with `eval` kitti, and a .pkl file with any."
            )
        writer["json_file" if is_json else "out_dir"] = out
    metrics = list(chosen.values()) if kind else list(evaluator)
    if is_pickle(out):
        metrics.append(dict(type=PickledResults.__name__, out_file_path=out))
    draft.cfg.test_evaluator = metrics[0] if len(metrics) == 1 else metrics
