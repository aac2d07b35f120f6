"""Augmentations that crop, scale, mirror and turn an image in one resampling."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from ..errors import UserError
from ..geometry import affine
from ..geometry.boxes import has_area
from ..geometry.views import compose
from .camera_boxes import CameraBoxes
from .transforms import LongSide, zoom_within

_COCO_SIDE = 640  # the longer side of the images that the published margins were chosen for
_FLIPS = {(True, False): "horizontal", (False, True): "vertical", (True, True): "diagonal"}
_QUARTER_TURNS = (cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_COUNTERCLOCKWISE)


def warp(
    results: dict[str, Any],
    size: Sequence[int],
    scale: float,
    center: Sequence[float],
    flip: str | None = None,
    angle: float = 0,
) -> dict[str, Any]:
    """Shows the surroundings of the image's point `center` in a black image of (width, height).

    Args:
        flip: "horizontal", "vertical" or "diagonal", which is both.
        angle: In degrees, clockwise about `center`, after the flip.
    """
    _refuse_bitmaps(results)
    image, (width, height) = results["img"], size
    left, top = width / 2 - scale * center[0], height / 2 - scale * center[1]
    steps = [affine.scaling((scale, scale), (left, top))]
    steps += [affine.mirroring(size, flip)] if flip else []
    steps += [affine.rotation((width / 2, height / 2), angle)] if angle else []
    compose(results, reduce(np.matmul, steps[::-1]))
    in_pixels = reduce(np.matmul, map(affine.for_opencv, steps[::-1]))
    margins = [
        (start, side - start - scale * length)
        for start, side, length in zip((left, top), size, image.shape[1::-1], strict=True)
    ]
    for axis in affine.MIRRORED_AXES[flip] if flip else ():
        margins[axis] = margins[axis][::-1]
    results.update(
        img=cv2.warpAffine(image, in_pixels[:2], (width, height)),
        img_shape=(height, width),
        # MMDetection's own heads read these, and not the matrix.
        scale_factor=(scale, scale),
        border=(*margins[1], *margins[0]),
        flip=flip is not None,
        flip_direction=flip,
    )
    if (boxes := results.get("gt_bboxes")) is not None:
        boxes.rescale_((scale, scale))
        boxes.translate_((left, top))
        if flip:
            boxes.flip_((height, width), flip)
        if angle:
            boxes.project_(steps[-1])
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
        flip_prob: Of a horizontal flip.
        max_angle: The crop is turned by up to this many degrees either way, so 180 is any angle.
            Boxes stay tight where `LoadLandmarks` has the objects' outlines.
    """

    def __init__(
        self,
        size: Sequence[int],
        long_side: LongSide,
        ratios: Sequence[float] = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3),
        margin: int = 128,
        flip_prob: float = 0.5,
        vertical_flip_prob: float = 0.0,
        max_angle: float = 0.0,
    ) -> None:
        self.size, self.long_side, self.ratios = size, long_side, ratios
        self.margin, self.flip_prob = margin, flip_prob
        self.vertical_flip_prob, self.max_angle = vertical_flip_prob, max_angle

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
        is_mirrored = np.random.rand() < self.flip_prob
        # An option that is off draws no number, and so does not change what a seed gives.
        is_upended = self.vertical_flip_prob > 0 and np.random.rand() < self.vertical_flip_prob
        angle = self.max_angle and np.random.uniform(-self.max_angle, self.max_angle)
        return warp(results, self.size, scale, center, _FLIPS.get((is_mirrored, is_upended)), angle)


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
    """For what is seen from above. These turns keep every pixel, and any box stays tight."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        _refuse_bitmaps(results)
        if count := np.random.randint(4):
            matrix = affine.quarter_turns(results["img"].shape[1::-1], count)
            if (boxes := results.get("gt_bboxes")) is not None:
                boxes.project_(matrix)
            compose(results, matrix)
            results["img"] = cv2.rotate(results["img"], _QUARTER_TURNS[count - 1])
        return dict(results, img_shape=results["img"].shape[:2])


def _refuse_bitmaps(results: dict[str, Any]) -> None:
    if "gt_masks" in results:
        raise UserError(
            "Our warps and turns move boxes and landmarks, but not MMDetection's `gt_masks`. "
            "Load masks with LoadLandmarks, or use MMDetection's transforms."
        )
