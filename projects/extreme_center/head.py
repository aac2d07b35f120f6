"""A new method in one file: an object is a peak, which regresses its four extreme points."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from torch import Tensor, nn

from mmdet_points.geometry.landmarks import box_of_extremes, mirror_order
from mmdet_points.models.coders.centers import CenterCoder
from mmdet_points.models.coders.heatmaps import best_cells, local_maxima
from mmdet_points.models.detections import Detections
from mmdet_points.models.ground_truth import GroundTruth
from mmdet_points.models.heads import HeadTasks, PointHead
from mmdet_points.models.layers.cell_branch import CellOutputs, add_cell_branches
from mmdet_points.models.losses import HeatmapFocalLoss


@MODELS.register_module()
class ExtremeCenterHead(nn.Module, PointHead):
    def __init__(
        self, num_classes: int, in_channels: int, train_cfg: ConfigDict, test_cfg: ConfigDict
    ) -> None:
        super().__init__()
        add_cell_branches(self, dict(heatmap=num_classes, vectors=8), in_channels, hidden=32)
        self.coder, self.loss_heatmap, self.test_cfg = CenterCoder(), HeatmapFocalLoss(), test_cfg
        self.mirror_orders = dict(extremes=mirror_order("extremes", 4, None))
        self.input_strides = [self.coder.stride]  # the detector refuses any other maps

    @classmethod
    def declared_tasks(cls, cfg: Mapping[str, Any]) -> HeadTasks:
        return HeadTasks(learned=("bbox",))  # whose landmarks are the extreme points

    # 1. The network. `CellOutputs` computes a branch only where it is read.
    def forward(self, maps: Sequence[Tensor]) -> CellOutputs:
        return CellOutputs(maps[0], self)

    def _points(self, outputs: CellOutputs, cells: Tensor) -> Tensor:
        (vectors,) = outputs.at(cells, "vectors")
        return cells[:, :, None] + vectors.unflatten(2, (4, 2))

    # 2. The losses. Labels come padded to (B, G, ...): mask them, and loop over nothing.
    def losses(self, outputs: CellOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        logits = outputs.dense("heatmap")
        centers = self.coder.encode(truth, *logits.shape[2:])
        heat = centers.bumps.draw(truth.labels, logits.shape)
        extremes = truth.landmarks["extremes"][..., :2] / self.coder.stride
        errors = F.l1_loss(self._points(outputs, centers.cells), extremes, reduction="none")
        return dict(
            loss_heatmap=self.loss_heatmap(logits, heat),
            loss_extremes=0.5 * centers.mean(errors.flatten(2), centers.is_trained),
        )

    # 3. Decoding, to (B, N, ...) tensors in pixels. The detector does the rest.
    def decode(self, outputs: CellOutputs) -> Detections:
        peaks = best_cells(local_maxima(outputs.scores("heatmap")), self.test_cfg.max_per_img)
        points = self._points(outputs, peaks.cells) * self.coder.stride
        boxes = box_of_extremes(points)
        return dict(scores=peaks.scores, labels=peaks.labels, bboxes=boxes, extremes=points)
