from pathlib import Path
from typing import Any

from mmdet.evaluation import DumpDetResults
from mmdet.registry import METRICS
from mmengine.fileio import dump
from mmengine.logging import print_log

from ..stack.outputs import own_output, require_writable


@METRICS.register_module()
class PickledResults(DumpDetResults):
    """MMDetection's pickle of all predictions, written whole, and over no file but our own."""

    default_prefix = "pickle"

    def __init__(self, out_file_path: str, **base: Any) -> None:
        super().__init__(out_file_path, **base)
        require_writable([Path(out_file_path)])

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        with own_output(Path(self.out_file_path)) as partial:
            dump(results, partial)
        print_log(f"Wrote the predictions to {self.out_file_path}.", "current")
        return {}
