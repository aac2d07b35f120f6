"""Turns `--eval` and `--out` into the test loop's evaluators."""

from collections.abc import Sequence
from typing import Any

from ..errors import UserError
from .adapt_data import OUR_METRICS
from .settings import Settings

PICKLES = (".pkl", ".pickle")


def choose(settings: Settings, asked: Sequence[str] | None, out: str | None) -> None:
    evaluator = settings.cfg.test_evaluator
    kind = settings.get("test_evaluator.type")
    out = None if out is None or out.endswith(PICKLES) else out
    if kind not in OUR_METRICS:
        if out:
            raise UserError("For a stock config, write JSON with test_evaluator.outfile_prefix.")
        if asked and not kind:
            raise UserError("--eval needs a config with a single test_evaluator.")
        if asked:
            settings.adapt("test_evaluator.metric", asked)
        return

    settings.adapt("test_evaluator.classwise", True)
    shared = {key: evaluator[key] for key in ("ann_file", "classwise")}
    chosen: dict[str, Any] = {kind: evaluator}
    if asked:
        coco, kitti = (chosen.get(name, dict(shared, type=name)) for name in OUR_METRICS)
        tasks = [task for task in asked if task != "kitti"]
        chosen = {coco["type"]: dict(coco, metric=tasks)} if tasks else {}
        chosen |= {kitti["type"]: kitti} if "kitti" in asked else {}
    if out:
        writer, option = (
            ("PointCocoMetric", "json_file")
            if out.endswith(".json")
            else ("PointKittiMetric", "out_dir")
        )
        if writer not in chosen:
            raise UserError(
                f"--out takes a .pkl file, a .json file with COCO's scores, or a folder with "
                f"KITTI's, not {out}."
            )
        chosen[writer][option] = out
    settings.cfg.test_evaluator = list(chosen.values())
