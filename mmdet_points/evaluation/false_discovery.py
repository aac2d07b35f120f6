from typing import Any

from mmdet.registry import METRICS
from terminaltables import AsciiTable

from ..tasks import BOXES
from .coco import PointCocoMetric
from .scoring import false_discovery


@METRICS.register_module()
class FalseDiscoveryMetric(PointCocoMetric):
    """The FD of Keypoint Triplets: one less COCO's AP, at IoU thresholds from 0.05 to 0.5.

    So misses raise it too, and false boxes that rank below all true ones do not.
    """

    def __init__(self, ann_file: str, **base: Any) -> None:
        super().__init__(ann_file, metric=BOXES.name, **base)

    def compute_metrics(self, results: list[tuple[Any, ...]]) -> dict[str, float]:
        found = [result for _, _, by_task in results for result in by_task[BOXES.name]]
        rates = false_discovery(
            self.main, self.dataset_meta["classes"], found, self.shapes_of(results)
        )
        cells = ["-" if rate < 0 else f"{100 * rate:.1f}%" for rate in rates.values()]
        self.keep_tables([AsciiTable([list(rates), cells]).table])
        return rates
