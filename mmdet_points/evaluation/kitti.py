from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.logging import print_log
from terminaltables import AsciiTable

from ..datasets import read_annotations
from ..datasets.kitti import KittiAnnotations, Objects, files_of
from ..errors import UserError
from ..stack.outputs import own_output, require_writable
from ..tasks import CUBOIDS
from .kitti_scoring import DIFFICULTIES, Curve, curves
from .tabled import TabledMetric

_NO_3D = (-10, -1, -1, -1, -1000, -1000, -1000, -10)  # KITTI's own marks: alpha, and the cuboid
_TITLES = {"bbox": "2D AP", "aos": "AOS", "bev": "bird's-eye AP", "3d": "3D AP"}


@METRICS.register_module()
class PointKittiMetric(TabledMetric):
    """KITTI's scores, in percent. A model without 3D boxes gets the 2D ones.

    `bbox_mAP`, `bev_mAP` and `3d_mAP` are means over the labelled classes, at moderate difficulty,
    40 recall points and the loosest overlap.

    Args:
        classwise: Adds every figure, as `Car_3d_iou0.7_R40_moderate`, and logs them as a table.
        out_dir: Writes KITTI's result files there. The data then needs no labels.
    """

    default_prefix = "kitti"

    def __init__(
        self, ann_file: str, classwise: bool = False, out_dir: str | None = None, **base: Any
    ) -> None:
        super().__init__(classwise, **base)
        self.out_dir = Path(out_dir) if out_dir else None
        annotations = read_annotations(ann_file)
        if not isinstance(annotations, KittiAnnotations):
            raise UserError(f"KITTI's scores need data in KITTI's layout, which {ann_file} is not.")
        if not (annotations.labelled or out_dir):
            raise UserError(
                f"{ann_file} has no labels. To write the results, pass a folder as `out`."
            )
        if self.out_dir:
            # Any text file there may be a label, which results must not be mixed with.
            files = [_result_file(self.out_dir, image.id) for image in annotations.images]
            require_writable([*files, *self.out_dir.glob("*.txt")], files_of(annotations.path))
        self.labels = annotations.objects
        self.frames = {image.id: frame for frame, image in enumerate(annotations.images)}

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            found = {name: v.cpu().numpy() for name, v in sample["pred_instances"].items()}
            numbers = np.full((len(found["scores"]), 15), -1.0)
            has_3d = CUBOIDS.field in found
            numbers[:, [2, *range(7, 14)]] = (
                np.column_stack([found["alphas"], found[CUBOIDS.field]]) if has_3d else _NO_3D
            )
            numbers[:, 3:7], numbers[:, 14] = found["bboxes"], found["scores"]
            types = [self.dataset_meta["classes"][label] for label in found["labels"]]
            self.results.append((sample["img_id"], types, numbers, has_3d))

    def compute_metrics(self, results: list[tuple[Any, ...]]) -> dict[str, float]:
        results = sorted(results, key=lambda result: self.frames[result[0]])
        names, has_3d = [name for name, *_ in results], all(result[-1] for result in results)
        by_frame = [
            Objects.of([self.frames[name]] * len(types), types, numbers)
            for name, types, numbers, _ in results
        ]
        if self.out_dir:
            for name, objects in zip(names, by_frame, strict=True):
                with own_output(_result_file(self.out_dir, name)) as partial:
                    partial.write_text("".join(objects.lines()), "utf-8")
            print_log(f"Wrote the results of {len(names)} frames to {self.out_dir}.", "current")
        labels = self.labels.select(np.isin(self.labels.frames, [self.frames[n] for n in names]))
        found = Objects(*map(np.concatenate, zip(*by_frame, strict=True)))
        classes = [name for name in self.dataset_meta["classes"] if (labels.types == name).any()]
        rows = curves(labels, found, classes, has_3d)
        self.keep_tables([_table(rows)] if rows else [])
        if not self.classwise:
            return _summary(rows)
        return _summary(rows) | {
            f"{row.name}_{row.kind}_iou{row.min_iou}_R{points}_{difficulty}": float(value)
            for row in rows
            for points in (40, 11)
            for difficulty, value in zip(DIFFICULTIES, row.ap(points), strict=True)
        }


def _result_file(folder: Path, frame: int | str) -> Path:
    return folder / f"{frame}.txt"


def _summary(rows: Sequence[Curve]) -> dict[str, float]:
    summary = {}
    for kind, protocol in {"bbox": "strict", "bev": "loose", "3d": "loose"}.items():
        if chosen := [
            row.ap(40)[1] for row in rows if (row.kind, row.protocol) == (kind, protocol)
        ]:
            summary[f"{kind}_mAP"] = float(np.mean(chosen))
    return summary


def _table(rows: Sequence[Curve]) -> str:
    levels = " / ".join(DIFFICULTIES)
    cells = [["class", "measure", "IoU above", f"R40: {levels}", f"R11: {levels}"]]
    for row in rows:
        protocol = row.protocol if row.kind in ("bev", "3d") else "both protocols"
        figures = (" / ".join(f"{value:5.2f}" for value in row.ap(points)) for points in (40, 11))
        cells.append([row.name, _TITLES[row.kind], f"{row.min_iou} ({protocol})", *figures])
    return AsciiTable(cells).table
