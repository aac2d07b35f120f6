import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import METRICS
from mmengine.logging import print_log

from ..datasets import read_annotations
from ..errors import UserError
from ..geometry.landmarks import sigmas_of
from ..stack.outputs import own_output, require_writable
from ..tasks import BOXES, TASKS, task_named
from .results import Result, results_of
from .scoring import score
from .tabled import TabledMetric


@METRICS.register_module()
class PointCocoMetric(TabledMetric):
    """COCO's box, mask and keypoint scores, unrounded, each on the images that its file covers.

    Args:
        predicted: The tasks that the model gives.
        metric: The tasks to score or write. By default, all that are predicted and labelled.
        keypoint_file: Where the keypoints are, if not in `ann_file`.
        keypoint_min_area: Poses whose box is no larger are left out of scores and results.
        classwise: Logs a table of the classes for each task.
        json_file: Writes COCO's results to this file, or for several tasks to `<name>.<task>.json`.
            Tasks that the data does not label may then be asked for too.
    """

    default_prefix = "coco"

    def __init__(
        self,
        ann_file: str,
        predicted: Sequence[str] = (BOXES.name,),
        metric: str | Sequence[str] | None = None,
        keypoint_file: str | None = None,
        keypoint_min_area: float = 0,
        classwise: bool = False,
        json_file: str | None = None,
        **base: Any,
    ) -> None:
        super().__init__(classwise, **base)
        self.keypoint_min_area = keypoint_min_area
        asked = list(dict.fromkeys([metric] if isinstance(metric, str) else metric or predicted))
        if impossible := [task for task in asked if task not in predicted]:
            raise UserError(
                f"Cannot evaluate {' '.join(impossible)}: "
                f"this model gives only {' '.join(predicted)}."
            )
        if unscored := [task for task in asked if task_named(task).iou_type is None]:
            raise UserError(f"COCO has no score for {' '.join(unscored)}. Use PointKittiMetric.")
        self.main = read_annotations(ann_file, [t for t in asked if TASKS[t].has_own_labels])
        self.files = dict.fromkeys(asked, self.main)
        for task in asked:
            if keypoint_file and TASKS[task].has_skeleton:
                self.files[task] = read_annotations(keypoint_file, [task])
        self.scored = [task for task in asked if task in self.files[task].labelled]
        unlabelled = [task for task in asked if task not in self.scored]
        if unlabelled and (metric or not self.scored) and not json_file:
            raise UserError(
                f"{ann_file} has no labels for {' '.join(unlabelled)}. "
                "To write the results without scoring them, pass a JSON file as `out`."
            )
        self.tasks = asked if json_file else self.scored
        self.result_files = _result_files(Path(json_file), asked) if json_file else {}
        inputs = [Path(file) for file in (ann_file, keypoint_file) if file]
        require_writable(self.result_files.values(), inputs)

    def _skeleton(self, task: str) -> Any:
        return self.dataset_meta.get("skeleton") or self.files[task].skeleton

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            by_task = {task: self._results(sample, task) for task in self.tasks}
            self.results.append((sample["img_id"], tuple(sample["ori_shape"][:2]), by_task))

    def _results(self, sample: dict[str, Any], task: str) -> list[Result]:
        if not TASKS[task].has_skeleton:
            return results_of(sample, task)
        classes, jointed = self.dataset_meta["classes"], self._skeleton(task)["classes"]
        results = results_of(sample, task, self.keypoint_min_area)
        return [result for result in results if classes[result["label"]] in jointed]

    def shapes_of(self, results: list[tuple[Any, ...]]) -> dict[Any, Sequence[int]]:
        shapes = {image_id: shape for image_id, shape, _ in results}
        if foreign := shapes.keys() - {image.id for image in self.main.images}:
            raise UserError(
                f"The evaluator's {self.main.path} has no image {foreign.pop()!r}: "
                "its ann_file must be that of the data set."
            )
        return shapes

    def compute_metrics(self, results: list[tuple[Any, ...]]) -> dict[str, float]:
        metrics, tables, shapes = {}, [], self.shapes_of(results)
        for task in self.tasks:
            found = [result for _, _, by_task in results for result in by_task[task]]
            if task in self.result_files:
                self._write(self.result_files[task], task, found)
            if task in self.scored:
                sigmas = sigmas_of(self._skeleton(task)) if TASKS[task].has_skeleton else ()
                scores = score(
                    task, self.files[task], self.dataset_meta["classes"], found, shapes, sigmas
                )
                metrics.update({f"{task}_{name}": value for name, value in scores.summary.items()})
                tables.append(scores.table(task))
        self.keep_tables(tables)
        return metrics

    def _write(self, path: Path, task: str, results: list[Result]) -> None:
        """With the file's own image and category ids. A class that it does not list has no id."""
        ids = dict(zip(self.main.classes, self.main.category_ids, strict=True))
        records = []
        for result in results:
            record = dict(result)
            name = self.dataset_meta["classes"][record.pop("label")]
            if name in ids:
                records.append(dict(record, category_id=ids[name]))
        with own_output(path) as partial:
            partial.write_text(json.dumps(records))
        left_out = len(results) - len(records)
        note = (
            f", less {left_out} of classes that {self.main.path} does not list" if left_out else ""
        )
        print_log(f"Wrote {len(records)} {task} results to {path}{note}.", "current")


def _result_files(path: Path, tasks: Sequence[str]) -> dict[str, Path]:
    return {task: path.with_suffix(f".{task}.json") if len(tasks) > 1 else path for task in tasks}
