"""What RepPoints and LSNet share: locations are assigned first, and then their first boxes."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.config import ConfigDict
from torch import Tensor

from ...geometry.boxes import boxes_around, has_area
from ..assigners import BACKGROUND, IGNORED, Candidates
from ..grid import Grid
from ..ground_truth import GroundTruth, of_matched
from ..losses import per_object
from .base import Coverage, PointHead


class TwoStageHead(PointHead):
    point_strides: Sequence[int]
    location_offset = 0.0
    point_base_scale: float  # the side of a location's square, and the unit of losses, in strides
    stride_options = "point_strides"

    def configure(
        self, loss_cls: ConfigDict, train_cfg: ConfigDict | None, test_cfg: ConfigDict
    ) -> None:
        self.loss_cls = MODELS.build(loss_cls)
        if train_cfg is not None:
            self.init_assigner = TASK_UTILS.build(train_cfg.init.assigner)
            self.refine_assigner = TASK_UTILS.build(train_cfg.refine.assigner)
        self.test_cfg, self.input_strides = test_cfg, self.point_strides

    def matches(self, grid: Grid, init_boxes: Tensor, truth: GroundTruth) -> tuple[Tensor, Tensor]:
        """The (B, P) matches of the first stage, and those of the second and of classification.

        `init_boxes` are the first stage's, (B * P, 4), in strides from their locations.
        """
        usable = grid.covered_by(truth.canvas_sizes)
        half_side = grid.strides[:, None] * (self.point_base_scale / 2)
        anchors = boxes_around(grid.locations, half_side).expand(len(usable), -1, -1)
        first = Candidates(grid.locations, grid.strides, anchors, usable, grid.level_sizes)
        second = first._replace(
            boxes=grid.boxes_in_pixels(init_boxes, slice(None)).view(anchors.shape)
        )
        return self.init_assigner(first, truth.boxes), self.refine_assigner(second, truth.boxes)

    def coverage(self, truth: GroundTruth) -> Coverage:
        """That of the first stage. An object that loses there may yet be matched in the second."""
        width, height = truth.canvas_sizes[0].tolist()
        levels = [torch.empty(1, 0, -(-height // s), -(-width // s)) for s in self.point_strides]
        grid = Grid.of(levels, self.point_strides, self.location_offset)
        (matches,), _ = self.matches(grid, torch.zeros(len(grid.cells), 4), truth)
        is_matched = torch.isin(torch.arange(truth.boxes.shape[1]), matches)
        is_box = has_area(truth.boxes[0])
        return Coverage(grid.locations[matches >= 0], ~is_box, is_box & ~is_matched)

    def class_loss(self, logits: Tensor, truth: GroundTruth, matches: Tensor) -> Tensor:
        labels = torch.where(matches.flatten() >= 0, of_matched(truth.labels, matches), BACKGROUND)
        terms, counted = self.loss_cls(logits, labels), matches.flatten() != IGNORED
        return per_object(terms, counted, count_positives(matches >= 0))


def count_positives(is_positive: Tensor) -> Tensor:
    """The divisor of a loss, from (B, P): each image counts its positives, and at least one."""
    return is_positive.sum(-1).clamp(min=1).sum(0)
