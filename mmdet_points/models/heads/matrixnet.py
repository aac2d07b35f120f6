"""Matrix Nets (Rashwan et al., 2019): corners that match by geometry, or plain centres."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from torch import Tensor

from ...geometry.boxes import box_centers, box_sizes, has_area
from ..coders.heatmaps import Peaks, best_cells, local_maxima
from ..coders.matrixnet import Assigned
from ..coders.pairs import Keypoints, best_pairs, with_mirrored_pooled
from ..detections import Detections, best
from ..ground_truth import GroundTruth
from ..layers.corner_pooling import CORNERS
from ..losses import per_object, unreduced
from ..losses.focal import gaussian_focal_loss
from ..matrix import BASE_STRIDE, Atlas, layer_strides
from ..networks.matrixnet import MatrixNetwork, MatrixOutputs
from .base import Coverage, is_repeat
from .heatmap import HeatmapHead

_SIDE_MEAN, _SIDE_SPAN = 2.25, 1.5  # of the 1.5 to 3 cells from an object's centre to its sides


class _MatrixHead(MatrixNetwork, HeatmapHead):
    stride_options = "size and band"

    def __init__(self, outputs: Mapping[str, int], test_cfg: ConfigDict, **network: Any) -> None:
        super().__init__(outputs, **network)
        self.test_cfg = test_cfg
        self.input_strides = layer_strides(self.assigner.layers)

    def keypoints(self, boxes: Tensor) -> Sequence[Tensor]:
        """The points of (..., 4) boxes that get peaks."""
        raise NotImplementedError

    def coverage(self, truth: GroundTruth) -> Coverage:
        """An object is lost only if it is on each of its layers."""
        assigner = self.assigner
        shapes = (-(-truth.canvas_sizes[0] // assigner.strides)).flip(1).tolist()
        maps = [torch.empty(1, 1, *shape) for shape in shapes]
        pairs = Assigned.of(truth, assigner, Atlas.pack(maps, assigner.layers, assigner.steps)[1])
        is_own, points = pairs.is_pair[0].clone(), []
        for cells in map(pairs.nearest_cells, self.keypoints(pairs.boxes)):
            is_own &= ~is_repeat(pairs.on_atlas(cells)[0], pairs.is_pair[0])
            points.append((cells * pairs.strides)[pairs.is_pair].float())
        fits = assigner.is_in_range(box_sizes(truth.boxes)).any(0) & has_area(truth.boxes[0])
        return Coverage(torch.cat(points), ~fits, fits & ~is_own.view(len(fits), -1).any(1))

    def focal_loss(
        self, outputs: MatrixOutputs, name: str, pairs: Assigned, cells: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The sum over all layers, for peaks at the pairs' `cells`; and the number of peaks."""
        logits = outputs.maps[name]
        heat = pairs.heat(cells, outputs.atlas, logits.shape[1])
        is_peak = heat == 1
        terms = gaussian_focal_loss(logits, heat, is_peak) * outputs.atlas.is_cell
        return terms.sum(), is_peak.count_nonzero().clamp(min=1)

    def heatmaps(self, outputs: MatrixOutputs) -> dict[str, Tensor]:
        """Each layer's peaks, as dots on the first: blown up, a coarse one would flood it."""
        atlas, heatmaps = outputs.atlas, {}
        for name in (name for name in outputs.maps if name.endswith("heatmap")):
            peaks = local_maxima(outputs.scores(name)).amax(1)
            kind = name.removesuffix("heatmap").rstrip("_") or "center"
            heatmaps[kind] = peaks.new_zeros(len(peaks), *atlas.finest_shape)
            for row, column in self.assigner.layers:
                dots = heatmaps[kind][:, :: 2**row, :: 2**column]
                dots.clamp_(min=atlas.layer_of(peaks, (row, column)))
        return heatmaps

    def peaks(self, scores: Tensor, atlas: Atlas) -> Peaks:
        """The best of each layer: (B, L, K)."""
        return best_cells(scores, self.test_cfg.peaks, atlas.cells_by_layer())

    def best_of_view(self, found: dict[str, Tensor], atlas: Atlas) -> Detections:
        """From (B, L, N, ...) fields, whose boxes are in their layers' cells."""
        found = dict(found, bboxes=found["bboxes"] * self.assigner.strides.repeat(1, 2)[:, None])
        found = {name: values.flatten(1, 2) for name, values in found.items()}
        found = best(found, self.test_cfg.per_view)
        if self.test_cfg.get("flip"):
            return with_mirrored_pooled(found, BASE_STRIDE * atlas.finest_shape[1])
        return found


@MODELS.register_module()
class MatrixCornerHead(_MatrixHead):
    """Each corner regresses its distance to the centre. Two on one layer are a box if both
    distances fit it.

    Args:
        distance_unit: In cells. The authors' is the side of the coarsest layer in training.
    """

    def __init__(
        self,
        num_classes: int,
        loss_offset: ConfigDict,
        loss_distance: ConfigDict,
        train_cfg: ConfigDict | None,
        distance_unit: float = 4,
        **head: Any,
    ) -> None:
        channels = dict(heatmap=num_classes, offset=2, distance=2)
        super().__init__(
            {f"{c}_{name}": n for c in CORNERS for name, n in channels.items()}, **head
        )
        self.loss_offset, self.loss_distance = map(MODELS.build, (loss_offset, loss_distance))
        self.distance_unit = distance_unit

    def keypoints(self, boxes: Tensor) -> Sequence[Tensor]:
        return boxes.split(2, -1)

    def losses(self, outputs: MatrixOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        pairs = Assigned.of(truth, self.assigner, outputs.atlas)
        distances = box_sizes(pairs.boxes) / (2 * self.distance_unit)
        focal, offset_errors, distance_errors = [], [], []
        for corner, points in zip(CORNERS, self.keypoints(pairs.boxes), strict=True):
            cells = pairs.nearest_cells(points)
            places = pairs.on_atlas(cells)
            focal.append(self.focal_loss(outputs, f"{corner}_heatmap", pairs, cells))
            offsets = outputs.at(f"{corner}_offset", places)
            offset_errors.append(unreduced(self.loss_offset, offsets, points - cells))
            # Before the authors' ReLU, behind which an output that starts below zero would stay.
            predicted = outputs.at(f"{corner}_distance", places)
            distance_errors.append(unreduced(self.loss_distance, predicted, distances))
        (first, peaks), (second, _) = focal
        return dict(
            loss_heatmap=(first + second) / peaks,
            loss_offset=per_object(torch.cat(offset_errors, 2), pairs.is_pair),
            loss_distance=per_object(torch.cat(distance_errors, 2), pairs.is_pair),
        )

    def decode(self, outputs: MatrixOutputs) -> Detections:
        (first, first_distances), (second, second_distances) = (
            self._corners(outputs, c) for c in CORNERS
        )
        sizes = second.points[:, None] - first.points[:, :, None]  # (B * L, K, K, 2)
        by_layer = sizes.view(-1, len(self.assigner.layers), sizes.shape[1] * sizes.shape[2], 2)
        is_in_range = self.assigner.is_in_range(by_layer * self.assigner.strides[:, None])
        is_match = self.matches(sizes, first_distances[:, :, None], second_distances[:, None])
        found = best_pairs(
            first, second, is_match & is_in_range.view_as(is_match), self.test_cfg.pairs
        )
        found = {name: values.unflatten(0, by_layer.shape[:2]) for name, values in found.items()}
        return self.best_of_view(found, outputs.atlas)

    def matches(self, sizes: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Whether two corners' distances add up to the size of their box, and agree."""
        errors = (1 - self.distance_unit * (first + second) / sizes).abs()
        agree = (first - second).abs().sum(-1) <= self.test_cfg.max_disagreement
        return (errors <= self.test_cfg.matching_threshold).all(-1) & agree

    def _corners(self, outputs: MatrixOutputs, corner: str) -> tuple[Keypoints, Tensor]:
        peaks = self.peaks(local_maxima(outputs.scores(f"{corner}_heatmap")), outputs.atlas)
        cells = peaks.cells - outputs.atlas.regions[:, None, :2]
        points = cells + outputs.at(f"{corner}_offset", peaks.cells)
        distances = F.relu(outputs.at(f"{corner}_distance", peaks.cells))
        fields = (field.flatten(0, 1) for field in (peaks.scores, peaks.labels, points))
        return Keypoints(*fields), distances.flatten(0, 1)


@MODELS.register_module()
class MatrixCenterHead(_MatrixHead):
    """The cell nearest to an object's centre regresses its distances to the four sides."""

    def __init__(
        self, num_classes: int, loss_sides: ConfigDict, train_cfg: ConfigDict | None, **head: Any
    ) -> None:
        super().__init__(dict(heatmap=num_classes, **dict.fromkeys(CORNERS, 2)), **head)
        self.loss_sides = MODELS.build(loss_sides)

    def keypoints(self, boxes: Tensor) -> Sequence[Tensor]:
        return [box_centers(boxes)]

    def _sides(self, outputs: MatrixOutputs, places: Tensor) -> Tensor:
        return torch.cat([outputs.at(corner, places) for corner in CORNERS], -1)

    def losses(self, outputs: MatrixOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        pairs = Assigned.of(truth, self.assigner, outputs.atlas)
        cells = pairs.nearest_cells(*self.keypoints(pairs.boxes))
        places = pairs.on_atlas(cells)
        sides = torch.cat([cells - pairs.boxes[..., :2], pairs.boxes[..., 2:] - cells], 2)
        errors = unreduced(
            self.loss_sides, self._sides(outputs, places), (sides - _SIDE_MEAN) / _SIDE_SPAN
        )
        focal, peaks = self.focal_loss(outputs, "heatmap", pairs, cells)
        return dict(loss_heatmap=focal / peaks, loss_sides=per_object(errors, pairs.is_pair) / 2)

    def decode(self, outputs: MatrixOutputs) -> Detections:
        peaks = self.peaks(outputs.scores("heatmap"), outputs.atlas)
        cells = peaks.cells - outputs.atlas.regions[:, None, :2]
        before, after = (self._sides(outputs, peaks.cells) * _SIDE_SPAN + _SIDE_MEAN).split(2, -1)
        boxes = torch.cat([cells - before, cells + after], -1)
        scores = peaks.scores * has_area(boxes)
        found = dict(
            scores=scores,
            labels=peaks.labels,
            bboxes=boxes,
            corner_scores=torch.stack([scores] * 2, -1),
        )
        return self.best_of_view(found, outputs.atlas)
