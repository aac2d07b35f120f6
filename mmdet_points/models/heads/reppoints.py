"""RepPoints (Yang et al., 2019): targets, losses and proposals."""

from typing import Any

import torch
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...geometry.boxes import box_corners, boxes_around
from ..assigners import BACKGROUND, IGNORED, Candidates
from ..grid import Grid, Rows, rows_holding
from ..ground_truth import GroundTruth, of_matched
from ..networks import RepPointsNetwork, RepPointsOutputs
from .base import PointHead, best_by_level


@MODELS.register_module()
class FastRepPointsHead(RepPointsNetwork, PointHead):
    """The box losses may be any of mmdet's that compare two boxes, such as smooth L1 or GIoU."""

    def __init__(
        self,
        loss_cls: ConfigDict,
        loss_bbox_init: ConfigDict,
        loss_bbox_refine: ConfigDict,
        train_cfg: ConfigDict | None,
        test_cfg: ConfigDict,
        **network: Any,
    ) -> None:
        super().__init__(**network)
        self.loss_cls = MODELS.build(loss_cls)
        self.loss_bbox_init = MODELS.build(loss_bbox_init)
        self.loss_bbox_refine = MODELS.build(loss_bbox_refine)
        if train_cfg is not None:
            self.init_assigner = TASK_UTILS.build(train_cfg.init.assigner)
            self.refine_assigner = TASK_UTILS.build(train_cfg.refine.assigner)
        self.test_cfg = test_cfg

    def losses(self, outputs: RepPointsOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        grid = outputs.grid
        init, refine = self.matches(outputs, truth)

        labels = torch.where(refine.flatten() >= 0, of_matched(truth.labels, refine), BACKGROUND)
        class_loss = self.loss_cls(outputs.logits, labels) * (refine.flatten() != IGNORED)

        rows = rows_holding(init.flatten() >= 0)
        points = outputs.init_points[rows]
        init_loss = self._box_loss(self.loss_bbox_init, points, grid, rows, truth, init)

        rows = rows_holding(refine.flatten() >= 0)
        points = self.refined_points(outputs, rows)
        refine_loss = self._box_loss(self.loss_bbox_refine, points, grid, rows, truth, refine)
        return dict(
            loss_cls=class_loss.sum() / _positives(refine),
            loss_pts_init=init_loss,
            loss_pts_refine=refine_loss,
        )

    @torch.no_grad()
    def matches(self, outputs: RepPointsOutputs, truth: GroundTruth) -> tuple[Tensor, Tensor]:
        """The (B, P) matches of the first stage, and those of the second and of classification."""
        grid = outputs.grid
        usable = grid.covered_by(truth.canvas_sizes)
        half_side = grid.strides[:, None] * (self.coder.point_base_scale / 2)
        anchors = boxes_around(grid.locations, half_side).expand(len(usable), -1, -1)
        first = Candidates(grid.locations, grid.strides, anchors, usable)
        boxes = self._boxes_in_pixels(outputs.init_points, grid, slice(None))
        second = first._replace(boxes=boxes.view(anchors.shape))
        return self.init_assigner(first, truth.boxes), self.refine_assigner(second, truth.boxes)

    def _box_loss(
        self,
        loss: nn.Module,
        points: Tensor,
        grid: Grid,
        rows: Rows,
        truth: GroundTruth,
        matches: Tensor,
    ) -> Tensor:
        is_positive = matches.flatten()[rows] >= 0
        unit = self.coder.point_base_scale * grid.at(grid.strides, rows)[:, None]
        targets = of_matched(truth.boxes, matches)[rows] / unit
        boxes = self._boxes_in_pixels(points, grid, rows) / unit
        terms = loss(boxes, targets, reduction_override="none")
        if terms.ndim == 2:
            terms = terms.sum(1)
        return (terms * is_positive).sum() / _positives(matches)

    def _boxes_in_pixels(self, points: Tensor, grid: Grid, rows: Rows) -> Tensor:
        return grid.in_pixels(box_corners(self.pseudo_boxes(points)), rows).flatten(1)

    def proposals(self, outputs: RepPointsOutputs) -> list[InstanceData]:
        grid = outputs.grid
        rows, labels, scores = best_by_level(
            outputs.logits, grid.level_sizes, self.test_cfg.nms_pre, self.test_cfg.score_thr
        )
        distinct, repeats = rows.unique(return_inverse=True)  # a cell may pass for many classes
        points = self.refined_points(outputs, distinct)[repeats]
        return grid.by_image(
            rows,
            bboxes=self._boxes_in_pixels(points, grid, rows),
            scores=scores,
            labels=labels,
            points=grid.in_pixels(points, rows),
        )


def _positives(matches: Tensor) -> Tensor:
    """The divisor of a loss: each image counts its positives, and at least one."""
    return (matches >= 0).sum(1).clamp(min=1).sum()
