"""Objects on the layers of a Matrix Net. Lengths are in the cells of each one's layer."""

from typing import NamedTuple

from torch import Tensor

from ...geometry.boxes import box_sizes
from ...ops.bumps import Bumps
from ..assigners.matrix_range import LAYERS_AN_OBJECT, MatrixRangeAssigner
from ..ground_truth import GroundTruth
from ..matrix import Atlas
from .heatmaps import Radius

_RADIUS = Radius("exact", min_iou=0.3)


class Assigned(NamedTuple):
    """N pairs of an object and one of its layers: a fixed number of slots for each object."""

    boxes: Tensor  # (B, N, 4)
    labels: Tensor  # (B, N)
    regions: Tensor  # (B, N, 4): the layer on the atlas
    strides: Tensor  # (B, N, 2)
    is_pair: Tensor  # (B, N)

    @classmethod
    def of(cls, truth: GroundTruth, assigner: MatrixRangeAssigner, atlas: Atlas) -> "Assigned":
        boxes = truth.clipped_boxes(margin=1)
        suits = assigner.layers_of(boxes).float()
        is_pair, layers = suits.topk(min(LAYERS_AN_OBJECT, suits.shape[2]))
        strides, labels = assigner.strides[layers], truth.labels[..., None].expand_as(layers)
        boxes = boxes[:, :, None] / strides.repeat(1, 1, 1, 2)
        fields = boxes, labels, atlas.regions[layers], strides, is_pair > 0
        return cls(*(field.flatten(1, 2) for field in fields))

    def nearest_cells(self, points: Tensor) -> Tensor:
        return points.round().long().minimum(box_sizes(self.regions) - 1)

    def on_atlas(self, cells: Tensor) -> Tensor:
        return cells + self.regions[..., :2]

    def heat(self, cells: Tensor, atlas: Atlas, classes: int) -> Tensor:
        """The atlas's heatmaps, with a peak at each pair's cell."""
        radii, largest = _RADIUS(box_sizes(self.boxes)), _RADIUS.largest(*atlas.finest_shape)
        bumps = Bumps(self.on_atlas(cells), radii, self.is_pair.float(), largest)
        shape = cells.shape[0], classes, *atlas.is_cell.shape
        return bumps.draw(self.labels, shape, within=self.regions)
