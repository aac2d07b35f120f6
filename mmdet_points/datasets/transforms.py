import math
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.transforms import BaseTransform, TestTimeAug
from mmdet.datasets.transforms import LoadAnnotations, PackDetInputs, Resize
from mmdet.registry import TRANSFORMS

from ..errors import UserError
from ..geometry.views import META_KEYS
from .camera_boxes import CameraBoxes
from .landmark_boxes import LandmarkBoxes

LongSide = Sequence[int | None]
"""The least and greatest length of an image's longer side. None is no limit."""


def zoom_within(shape: Sequence[int], long_side: LongSide) -> float:
    least, greatest = long_side
    return min(max(*shape[:2], least or 0), greatest or math.inf) / max(shape[:2])


@TRANSFORMS.register_module()
class LoadLandmarks(LoadAnnotations):
    """Loads boxes and labels, with the landmarks that the data set prepared riding on the boxes."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results = super().transform(results)
        labels = {name: torch.tensor(values) for name, values in results["landmarks"].items()}
        boxes, outlines = results["gt_bboxes"].tensor, results.pop("outlines", None)
        results["gt_bboxes"] = LandmarkBoxes(
            boxes, labels, results["mirror_orders"], None, outlines
        )
        return results


@TRANSFORMS.register_module()
class LoadCuboids(LoadAnnotations):
    """Loads boxes and labels, with 3D boxes and their camera riding on the boxes."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if results.get("camera") is None:
            raise UserError("A 3D model needs data in KITTI's layout, with its calib folder.")
        results = super().transform(results)
        boxes = results["gt_bboxes"].tensor
        attributes = dict(
            cuboids=torch.tensor(results["cuboids"]).float(),
            alphas=torch.tensor(results["alphas"]).float(),
            cameras=torch.tensor(results["camera"]).float().repeat(len(boxes), 1, 1),
            is_to_scale=torch.ones(len(boxes), dtype=torch.bool),
        )
        results["gt_bboxes"] = CameraBoxes(boxes, {}, {}, attributes)
        return results


@TRANSFORMS.register_module()
class Zoom(BaseTransform):
    """Scales an image until its longer side is in range, if it is not, and then by `factor`."""

    def __init__(self, long_side: LongSide = (None, None), factor: float = 1.0) -> None:
        self.long_side, self.factor = long_side, factor

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        shape = results["img"].shape[:2]
        scale = zoom_within(shape, self.long_side) * self.factor
        results["zoom"] = self.factor
        if scale == 1:
            return results
        return Resize(tuple(max(int(side * scale + 1e-6), 1) for side in shape[::-1]))(results)


@TRANSFORMS.register_module()
class PackPointInputs(PackDetInputs):
    """`PackDetInputs` with the affine map. Pixels stay channels-last, which spares two copies."""

    def __init__(self, meta_keys: Sequence[str] = ()) -> None:
        super().__init__()
        self.meta_keys: Sequence[str] = (*self.meta_keys, *META_KEYS, "zoom", "camera", *meta_keys)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results["img"] if results["img"].flags.c_contiguous else results["img"].copy()
        rest = {key: value for key, value in results.items() if key != "img"}
        if isinstance(boxes := rest.get("gt_bboxes"), LandmarkBoxes):
            rest["gt_bboxes"] = boxes.without_outlines()
        return dict(super().transform(rest), inputs=torch.from_numpy(image).permute(2, 0, 1))


@TRANSFORMS.register_module()
class ZoomViews(TestTimeAug):
    """The views for `tta` of a model that mirrors by itself: a `Zoom` for each factor."""

    def __init__(
        self,
        factors: Sequence[float],
        long_side: LongSide = (None, None),
        meta_keys: Sequence[str] = (),
    ) -> None:
        if 1 not in factors:
            raise ValueError(f"expected 1 among the factors, got {factors}")
        zooms = [Zoom(long_side, factor) for factor in factors]
        super().__init__([zooms, [PackPointInputs(meta_keys)]])


@TRANSFORMS.register_module()
class FlipAndScaleViews(TestTimeAug):
    """The views for `tta`: the image fitted into each scale, as it is and mirrored.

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
                [PackPointInputs()],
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
