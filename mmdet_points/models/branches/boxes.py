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
    size_output = "wh"

    def __init__(self) -> None:
        super().__init__()
        self.outputs = {self.size_output: 2, "offset": 2}

    def sizes(self, outputs: Tensor) -> Tensor:
        return outputs

    def mirrors(self) -> dict[str, Mirror]:
        return {self.size_output: lambda sizes: sizes}

    def boxes(self, cells: Tensor, sizes: Tensor, offsets: Tensor) -> Tensor:
        return boxes_around(cells + offsets, self.sizes(sizes) / 2)

    def decode(
        self, outputs: Outputs, cells: Tensor, found: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        return dict(bboxes=self.boxes(cells, *outputs.at(cells, *self.outputs)))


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

    size_output = "log_wh"

    def __init__(self, loss_bbox: dict[str, Any]) -> None:
        super().__init__()
        self.loss_bbox = MODELS.build(loss_bbox)

    def sizes(self, outputs: Tensor) -> Tensor:
        return 8 * torch.exp(8 * torch.tanh(outputs / 8))  # bounded, lest an area overflow

    def losses(
        self, outputs: CellOutputs, centers: Centers, truth: GroundTruth, stride: int
    ) -> dict[str, Tensor]:
        batch, _, height, width = outputs.features.shape
        owners, weights = _owners(centers, batch * height * width, height, width, stride)
        rows = rows_holding(weights > 0)
        places = torch.arange(len(weights), device=weights.device)[rows]
        cells = torch.stack([places % width, places // width % height], 1)
        dense = (
            outputs.dense(name).permute(0, 2, 3, 1).reshape(-1, 2)[rows] for name in self.outputs
        )
        terms = unreduced(
            self.loss_bbox, self.boxes(cells, *dense), centers.boxes.flatten(0, 1)[owners[rows]]
        )
        return dict(loss_bbox=(terms * weights[rows]).sum() / weights.sum().clamp(min=1e-12))


def _owners(
    centers: Centers, cells: int, height: int, width: int, stride: int
) -> tuple[Tensor, Tensor]:
    """For each cell of the batch: its object, among all slots, and its weight."""
    areas = box_sizes(centers.boxes).prod(-1).flatten()
    covered, bumps = (values.flatten(0, 1) for values in centers.bumps.windows(height, width))
    by_size = areas.argsort(stable=True)
    is_claim = centers.is_trained.view(-1, 1) & (bumps > 0)
    claims = torch.where(is_claim, by_size.argsort().int()[:, None], len(areas))
    least = claims.new_full((cells,), len(areas) - 1).scatter_reduce(
        0, covered.flatten(), claims.flatten(), "amin"
    )
    shares = bumps * (claims == least[covered])
    shares *= torch.log1p(areas * stride**2)[:, None] / shares.sum(1, keepdim=True).clamp(min=1e-12)
    return by_size[least], shares.new_zeros(cells).index_add(0, covered.flatten(), shares.flatten())
