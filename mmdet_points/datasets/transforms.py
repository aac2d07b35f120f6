from collections.abc import Sequence
from typing import Any

import torch
from mmcv.transforms import TestTimeAug
from mmdet.datasets.transforms import LoadAnnotations
from mmdet.registry import TRANSFORMS

from .landmark_boxes import LandmarkBoxes


@TRANSFORMS.register_module()
class LoadLandmarks(LoadAnnotations):
    """Loads boxes and labels, with the landmarks that the data set prepared riding on the boxes."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results = super().transform(results)
        labels = {name: torch.tensor(values) for name, values in results["landmarks"].items()}
        boxes = results["gt_bboxes"].tensor
        results["gt_bboxes"] = LandmarkBoxes(boxes, labels, results["mirror_orders"])
        return results


@TRANSFORMS.register_module()
class FlipAndScaleViews(TestTimeAug):
    """The views for `--tta`: the image fitted into each scale, as it is and mirrored.

    Args:
        size_ranges: For each scale, the least and greatest sqrt(area) that its boxes may have,
            in the view's own pixels. None is no limit.
    """

    def __init__(
        self,
        scales: Sequence[tuple[int, int]],
        size_ranges: Sequence[tuple[float, float | None]] | None = None,
        flip: bool = True,
    ) -> None:
        flips = (0.0, 1.0) if flip else (0.0,)
        super().__init__(
            [
                [dict(type="mmdet.Resize", scale=tuple(s), keep_ratio=True) for s in scales],
                [dict(type="mmdet.RandomFlip", prob=prob) for prob in flips],
                [dict(type="mmdet.PackDetInputs")],
            ]
        )
        self.size_ranges = [
            sizes for sizes in size_ranges or [(0, None)] * len(scales) for _ in flips
        ]

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        views = super().transform(results)
        for sample, size_range in zip(views["data_samples"], self.size_ranges, strict=True):
            sample.set_metainfo(dict(size_range=size_range))
        return views
