"""Augmentations that crop, scale and mirror an image in one resampling."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from ..errors import UserError
from ..geometry.boxes import has_area
from .camera_boxes import CameraBoxes
from .transforms import LongSide, zoom_within

_COCO_SIDE = 640  # the longer side of the images that the published margins were chosen for


def warp(
    results: dict[str, Any],
    size: Sequence[int],
    scale: float,
    center: Sequence[float],
    mirrored: bool = False,
) -> dict[str, Any]:
    """Shows the surroundings of the image's point `center` on a black canvas of (width, height)."""
    if "gt_masks" in results:
        raise UserError("A warp moves boxes and landmarks, but not mmdet's masks.")
    width, height = size
    left, top = width / 2 - scale * center[0], height / 2 - scale * center[1]
    half_pixel = (scale - 1) / 2  # OpenCV counts from a pixel's middle, and labels from its corner
    matrix = np.array([[scale, 0, left + half_pixel], [0, scale, top + half_pixel]])
    if mirrored:
        matrix[0] = (0, 0, width - 1) - matrix[0]
    image = results["img"]
    right, bottom = width - left - scale * image.shape[1], height - top - scale * image.shape[0]
    results.update(
        img=cv2.warpAffine(image, matrix, (width, height)),
        img_shape=(height, width),
        scale_factor=(scale, scale),
        border=(top, bottom, right, left) if mirrored else (top, bottom, left, right),
        flip=mirrored,
        flip_direction="horizontal" if mirrored else None,
    )
    if (boxes := results.get("gt_bboxes")) is not None:
        boxes.rescale_((scale, scale))
        boxes.translate_((left, top))
        if mirrored:
            boxes.flip_((height, width), "horizontal")
        boxes.clip_((height, width))
        kept = has_area(boxes.tensor).numpy()
        for key in () if kept.all() else ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags"):
            results[key] = results[key][kept]
    return results


@TRANSFORMS.register_module()
class RandomCropWarp(BaseTransform):
    """The crop of CornerNet and its heirs, resized to `size`, as (width, height).

    Args:
        long_side: At a ratio of 1, the image is scaled so that its longer side is in this range.
        ratios: One of them multiplies the size of the crop.
        margin: The crop's centre keeps this far from the edges, or half as far until that fits.
            It grows with images that are larger than COCO's.
    """

    def __init__(
        self,
        size: Sequence[int],
        long_side: LongSide,
        ratios: Sequence[float] = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3),
        margin: int = 128,
        flip_prob: float = 0.5,
    ) -> None:
        self.size, self.long_side, self.ratios = size, long_side, ratios
        self.margin, self.flip_prob = margin, flip_prob

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        shape = results["img"].shape[:2]
        scale = (
            zoom_within(shape, self.long_side) / self.ratios[np.random.randint(len(self.ratios))]
        )
        center = []
        for side in shape[::-1]:
            margin = self.margin * max(*shape, _COCO_SIDE) // _COCO_SIDE
            while side <= 2 * margin:
                margin //= 2
            center.append(np.random.randint(margin, side - margin))
        return warp(results, self.size, scale, center, np.random.rand() < self.flip_prob)


@TRANSFORMS.register_module()
class FitWidthWarp(BaseTransform):
    """Scales the image to the width of `size` and centres it there, as CenterNet does for KITTI.

    With `jitter_prob`, the window is also scaled and shifted at random. Such an image no longer
    tells how far or how large its objects are, so their depth and dimensions are not trained.
    """

    def __init__(
        self, size: Sequence[int], jitter_prob: float = 0.0, scale: float = 0.4, shift: float = 0.1
    ) -> None:
        self.size, self.jitter_prob, self.scale, self.shift = size, jitter_prob, scale, shift

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        sides = np.array(results["img"].shape[1::-1])
        scale, center = self.size[0] / sides[0], sides / 2
        if self.jitter_prob and np.random.rand() < self.jitter_prob:
            scale /= 1 + self.scale * np.clip(np.random.randn(), -1, 1)
            center += sides * self.shift * np.random.randn(2).clip(-2, 2)
            if isinstance(boxes := results.get("gt_bboxes"), CameraBoxes):
                boxes.attributes["is_to_scale"][:] = False
        return warp(results, self.size, float(scale), center.tolist())


@TRANSFORMS.register_module()
class RandomQuarterTurns(BaseTransform):
    """For what is seen from above. Unlike other angles, these keep a box tight round its object."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        boxes = results["gt_bboxes"]
        landmarks = getattr(boxes, "landmarks", {})
        if (
            isinstance(boxes, CameraBoxes)
            or landmarks.keys() - {"keypoints"}
            or "gt_masks" in results
        ):
            raise UserError("RandomQuarterTurns turns only boxes and keypoints.")
        for _ in range(np.random.randint(4)):
            height = len(results["img"])
            results["img"] = cv2.rotate(results["img"], cv2.ROTATE_90_CLOCKWISE)
            x1, y1, x2, y2 = boxes.tensor.T
            boxes.tensor = torch.stack([height - y2, x1, height - y1, x2], 1)
            for name, labels in landmarks.items():
                x, y, flags = labels.unbind(-1)
                landmarks[name] = torch.stack([height - y, x, flags], -1)
        return dict(results, img_shape=results["img"].shape[:2])
