from typing import Any

from mmdet.registry import METRICS
from mmengine.logging import print_log
from terminaltables import AsciiTable

from .coco import PointCocoMetric
from .scoring import false_discovery


@METRICS.register_module()
class FalseDiscoveryMetric(PointCocoMetric):
    """The FD of Keypoint Triplets: one less COCO's AP, at IoU thresholds from 0.05 to 0.5.

    So misses raise it too, and false boxes that rank below all true ones do not.
    """

    def __init__(self, ann_file: str, **base: Any) -> None:
        super().__init__(ann_file, metric="bbox", **base)

    def compute_metrics(self, results: list[tuple[Any, ...]]) -> dict[str, float]:
        found = [result for _, _, by_task in results for result in by_task["bbox"]]
        rates = false_discovery(
            self.main, self.dataset_meta["classes"], found, self.shapes_of(results)
        )
        if self.classwise:
            cells = ["-" if rate < 0 else f"{100 * rate:.1f}%" for rate in rates.values()]
            print_log(f"\n{AsciiTable([list(rates), cells]).table}", "current")
        return rates
