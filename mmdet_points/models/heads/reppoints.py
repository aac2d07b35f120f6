"""RepPoints (Yang et al., 2019): targets, losses and proposals."""

from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from torch import Tensor, nn

from ..coders.pyramid import best_pairs_by_level
from ..detections import Detections
from ..grid import Grid, Rows, rows_holding
from ..ground_truth import GroundTruth, of_matched
from ..losses import per_object, unreduced
from ..networks import RepPointsNetwork, RepPointsOutputs
from .two_stage import TwoStageHead, count_positives


@MODELS.register_module()
class FastRepPointsHead(RepPointsNetwork, TwoStageHead):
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
        self.configure(loss_cls, train_cfg, test_cfg)
        self.loss_bbox_init = MODELS.build(loss_bbox_init)
        self.loss_bbox_refine = MODELS.build(loss_bbox_refine)
        self.point_base_scale = self.coder.point_base_scale

    def losses(self, outputs: RepPointsOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        grid = outputs.grid
        with torch.no_grad():
            init, refine = self.matches(grid, self.pseudo_boxes(outputs.init_points), truth)

        rows = rows_holding(init.flatten() >= 0)
        points = outputs.init_points[rows]
        init_loss = self._box_loss(self.loss_bbox_init, points, grid, rows, truth, init)

        rows = rows_holding(refine.flatten() >= 0)
        points = self.refined_points(outputs, rows)
        refine_loss = self._box_loss(self.loss_bbox_refine, points, grid, rows, truth, refine)
        return dict(
            loss_cls=self.class_loss(outputs.logits, truth, refine),
            loss_pts_init=init_loss,
            loss_pts_refine=refine_loss,
        )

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
        unit = self.point_base_scale * grid.at(grid.strides, rows)[:, None]
        targets = of_matched(truth.boxes, matches, rows) / unit
        boxes = grid.boxes_in_pixels(self.pseudo_boxes(points), rows) / unit
        return per_object(
            unreduced(loss, boxes, targets), is_positive, count_positives(matches >= 0)
        )

    def decode(self, outputs: RepPointsOutputs) -> Detections:
        grid = outputs.grid
        rows, labels, scores = best_pairs_by_level(outputs.logits, grid, self.test_cfg)
        points = self.refined_points(outputs, rows)
        return grid.by_image(
            bboxes=grid.boxes_in_pixels(self.pseudo_boxes(points), rows),
            scores=scores,
            labels=labels,
            points=grid.in_pixels(points, rows),
        )
