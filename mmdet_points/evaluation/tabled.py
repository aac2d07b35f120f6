from typing import Any

from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log


class TabledMetric(BaseMetric):
    """Keeps the `tables` of its last evaluation, for people to read. `classwise` also logs them."""

    def __init__(self, classwise: bool = False, **base: Any) -> None:
        super().__init__(**base)
        self.classwise = classwise
        self.tables: list[str] = []

    def keep_tables(self, tables: list[str]) -> None:
        self.tables = tables
        for table in tables if self.classwise else ():
            print_log(f"\n{table}", "current")
