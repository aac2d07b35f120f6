"""What `PointDetector` asks of a head, and the steps of decoding that dense heads share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from ...errors import UserError
from ...geometry.boxes import clamp_to, has_area
from ...geometry.landmarks import LANDMARKS
from ...geometry.views import View
from ..grid import top_by_level
from ..ground_truth import GroundTruth
from ..suppression import suppress

_CLIPPED = ("bboxes", *LANDMARKS.values())  # other points may well lie outside the image


class PointHead(ABC):
    """Mixed into a network, whose `forward` gives the `outputs` below.

    A head is not wrapped around its network, so that its weights keep their published names.
    """

    test_cfg: ConfigDict
    reads_ignored = False  # whether `losses` wants the crowds too
    mirror_orders: Mapping[str, list[int] | None] = {}
    """For each field of landmarks that the head predicts, as `geometry.landmarks.mirror_order`."""

    @abstractmethod
    def losses(self, outputs: Any, truth: GroundTruth) -> dict[str, Tensor]:
        """Must not read a tensor's value on the host: it is compiled with the network."""

    @abstractmethod
    def proposals(self, outputs: Any) -> list[InstanceData]:
        """Each image's `bboxes`, `scores`, `labels` and (N, K, 2) points, in pixels, before NMS."""

    def place(self, found: InstanceData, meta: Mapping[str, Any], rescale: bool) -> InstanceData:
        """Takes one image's proposals off the canvas, and drops those that miss the image."""
        view, clips = View.of(meta, rescale), self.test_cfg.get("clip", True)
        for name, values in found.items():
            if name == "bboxes" or values.ndim == 3:
                values = (view.boxes_to_image if name == "bboxes" else view.to_image)(values)
                found[name] = clamp_to(values, *view.size) if clips and name in _CLIPPED else values
        for name, order in self.mirror_orders.items() if view.mirrored_axes else ():
            if order is None or view.mirrored_axes != (0,):
                raise UserError(f"Testing can mirror {name} only horizontally, with flip_pairs.")
            found[name] = found[name][:, order]
        return found[has_area(found.bboxes).nonzero()[:, 0]] if clips else found

    def suppress(self, proposals: Sequence[InstanceData]) -> list[InstanceData]:
        """Each image's detections, from its placed proposals of one view or of several."""
        return suppress(proposals, self.test_cfg.get("nms"), self.test_cfg.max_per_img)


def best_pairs_by_level(
    logits: Tensor, level_sizes: Sequence[int], count: int, threshold: float
) -> tuple[Tensor, Tensor, Tensor]:
    """On each level of each image, the best `count` (cell, class) pairs that pass the threshold.

    Takes (B * P, C) logits. Returns the pairs' rows, labels and scores, ordered by image.
    """
    pairs = _best_of_batch(logits, [size * logits.shape[1] for size in level_sizes], count)
    return _passing(logits, pairs, threshold)


def best_cells_by_level(
    logits: Tensor, level_sizes: Sequence[int], count: int, threshold: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The same, but `count` limits the cells, by their best class; all their classes may pass."""
    rows, classes = _best_of_batch(logits.amax(1), level_sizes, count), logits.shape[1]
    pairs = rows[:, None] * classes + torch.arange(classes, device=rows.device)
    return _passing(logits, pairs.flatten(), threshold)


def _best_of_batch(values: Tensor, level_sizes: Sequence[int], count: int) -> Tensor:
    values = values.view(-1, sum(level_sizes))
    starts = torch.arange(0, values.numel(), values.shape[1], device=values.device)
    return (top_by_level(values, level_sizes, count) + starts[:, None]).flatten()


def _passing(logits: Tensor, pairs: Tensor, threshold: float) -> tuple[Tensor, Tensor, Tensor]:
    scores = logits.flatten()[pairs].float().sigmoid()
    passing = (scores > threshold).nonzero()[:, 0]
    return pairs[passing] // logits.shape[1], pairs[passing] % logits.shape[1], scores[passing]
