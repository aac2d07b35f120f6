"""All of a prediction as one module of fixed shapes, for an exporter to trace."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..geometry.views import View
from ..models.detections import CHECKED_PROPOSALS, Detections, best


class WholePrediction(nn.Module):
    """From (B, H, W, 3) BGR bytes to `Detections` in their pixels.

    Args:
        meta: What the test pipeline records of an image of that size.
    """

    def __init__(self, detector: Any, meta: dict[str, Any]) -> None:
        super().__init__()
        self.detector, self.meta = detector, meta

    def forward(
        self, images: Tensor, cameras: Tensor | None = None
    ) -> tuple[Detections, Detections]:
        """Also gives the best proposals, however weak, so that there is something to check."""
        head, preprocessor = self.detector.bbox_head, self.detector.data_preprocessor
        pixels = self._resampled(images.permute(0, 3, 1, 2).float())
        (height, width), (left, top) = preprocessor.placement(pixels.shape[2:], training=False)
        pixels = (pixels.flip(1) if preprocessor.bgr_to_rgb else pixels) - preprocessor.pad_color
        margins = left, width - left - pixels.shape[3], top, height - top - pixels.shape[2]
        canvas = F.pad(pixels, margins) + (preprocessor.pad_color - preprocessor.mean)
        proposals = self.detector.tensor_proposals(canvas / preprocessor.std)
        meta = dict(self.meta, pad_origin=(left, top), camera=cameras)
        checked = best({name: proposals[name] for name in ("scores", "bboxes")}, CHECKED_PROPOSALS)
        return head.suppress(head.place(proposals, meta, rescale=True)), checked

    def _resampled(self, pixels: Tensor) -> Tensor:
        """Bilinearly, as in OpenCV: a resize repeats the edge, and a warp fades to black."""
        view = View.of(dict(self.meta, pad_origin=(0, 0)))
        for axis, length in zip((0, 1), self.meta["img_shape"][1::-1], strict=True):
            size, dimension = int(view.size[axis]), 3 - axis
            if (length, view.scale[axis], view.origin[axis]) == (size, 1, 0):
                continue
            middles = (torch.arange(length) + 0.5 - view.origin[axis]) / view.scale[axis]
            lows = (middles - 0.5).floor()
            parts = []
            for cells, shares in ((lows, lows + 1.5 - middles), (lows + 1, middles - 0.5 - lows)):
                is_inside = (
                    (cells >= 0) & (cells < size) if "border" in self.meta else middles < size
                )
                shares = (shares * is_inside).view(-1, *[1] * axis)
                parts.append(
                    pixels.index_select(dimension, cells.clamp(0, size - 1).long()) * shares
                )
            pixels = parts[0] + parts[1]
        return (pixels + 0.5).floor()
