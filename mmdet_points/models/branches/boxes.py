from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from ...geometry.boxes import box_centers, box_sizes, boxes_around
from ..coders.centers import Centers
from ..grid import rows_holding
from ..ground_truth import GroundTruth
from ..layers.cell_branch import CellOutputs
from ..losses import unreduced
from .base import Branch, Mirror, Outputs


class _Boxes(Branch):
    def __init__(self) -> None:
        super().__init__()
        self.outputs = dict(wh=2, offset=2)

    def sizes(self, outputs: Tensor) -> Tensor:
        return outputs

    def mirrors(self) -> dict[str, Mirror]:
        return dict(wh=lambda sizes: sizes)

    def boxes(self, cells: Tensor, sizes: Tensor, offsets: Tensor) -> Tensor:
        return boxes_around(cells + offsets, self.sizes(sizes) / 2)

    def decode(
        self, outputs: Outputs, cells: Tensor, found: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        return dict(bboxes=self.boxes(cells, *outputs.at(cells, "wh", "offset")))


@MODELS.register_module()
class BoxBranch(_Boxes):
    """The paper's: the size, and the centre's offset from the cell, trained at that cell alone."""

    def __init__(self, loss_wh: dict[str, Any], loss_offset: dict[str, Any]) -> None:
        super().__init__()
        self.loss_wh, self.loss_offset = MODELS.build(loss_wh), MODELS.build(loss_offset)

    def losses(
        self, outputs: CellOutputs, centers: Centers, truth: GroundTruth, stride: int
    ) -> dict[str, Tensor]:
        sizes, offsets = outputs.at(centers.cells, "wh", "offset")
        size_errors = unreduced(self.loss_wh, sizes, box_sizes(centers.boxes))
        true_offsets = box_centers(centers.boxes) - centers.cells
        offset_errors = unreduced(self.loss_offset, offsets, true_offsets)
        return dict(
            loss_wh=centers.mean(size_errors, centers.is_trained),
            loss_offset=centers.mean(offset_errors, centers.is_trained),
        )


@MODELS.register_module()
class GaussianBoxBranch(_Boxes):
    """After TTFNet (Liu et al., 2020): every cell under an object's bump learns its box.

    A cell under several bumps learns the smallest box. An object's cells are weighted by its bump,
    and the objects by the logarithm of their areas. Sizes are logarithms, so no box is inside out.
    """

    def __init__(self, loss_bbox: dict[str, Any]) -> None:
        super().__init__()
        self.loss_bbox = MODELS.build(loss_bbox)

    def sizes(self, outputs: Tensor) -> Tensor:
        return 8 * torch.exp(8 * torch.tanh(outputs / 8))  # bounded, lest an area overflow

    def losses(
        self, outputs: CellOutputs, centers: Centers, truth: GroundTruth, stride: int
    ) -> dict[str, Tensor]:
        batch, _, height, width = outputs.features.shape
        areas = box_sizes(centers.boxes).prod(-1)
        covered, bumps = centers.bumps.windows(height, width)  # (B, G, S)
        claims = torch.where(
            centers.is_trained[..., None] & (bumps > 0), areas[..., None], torch.inf
        )
        least = areas.new_full((batch * height * width,), torch.inf)
        least.scatter_reduce_(0, covered.flatten(), claims.flatten(), "amin")
        shares = bumps * ((claims == least[covered]) & claims.isfinite())
        importance = torch.log1p(areas * stride**2)[..., None]
        weights = (importance * shares / shares.sum(2, keepdim=True).clamp(min=1e-12)).flatten()

        pairs = rows_holding(weights > 0)
        rows = covered.flatten()[pairs]
        objects = torch.arange(len(weights), device=rows.device)[pairs] // covered.shape[2]
        sizes, offsets = (outputs.dense(n).permute(0, 2, 3, 1).reshape(-1, 2) for n in self.outputs)
        cells = torch.stack([rows % width, rows // width % height], 1)
        boxes = self.boxes(cells, sizes[rows], offsets[rows])
        terms = unreduced(self.loss_bbox, boxes, centers.boxes.flatten(0, 1)[objects])
        return dict(loss_bbox=(terms * weights[pairs]).sum() / weights.sum().clamp(min=1e-12))
