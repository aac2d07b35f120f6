import math
from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from ...errors import UserError
from ...geometry.boxes import box_centers
from ...geometry.cameras import cuboid_centers, lift, project, wrapped
from ..coders.centers import Centers
from ..coders.cuboids import decode_alphas, decode_depths, encode_alphas
from ..ground_truth import GroundTruth
from ..layers.cell_branch import CellOutputs
from ..losses import unreduced
from .base import Branch, Outputs


@MODELS.register_module()
class CuboidBranch(Branch):
    """Depth, dimensions and two-bin orientation. With the image's camera, they make a 3D box.

    Args:
        loss_orientation: On the sine and cosine. The bins themselves take a cross-entropy.
        loss_center: If given, the peak is the projection of the 3D box's middle, as in MonoDLE (Ma
            et al., 2021), and this trains its offset. The paper takes the 2D box's centre for it.
    """

    def __init__(
        self,
        loss_depth: dict[str, Any],
        loss_dimensions: dict[str, Any],
        loss_orientation: dict[str, Any],
        loss_center: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.loss_depth, self.loss_dimensions, self.loss_orientation = map(
            MODELS.build, (loss_depth, loss_dimensions, loss_orientation)
        )
        self.loss_center = loss_center and MODELS.build(loss_center)
        self.outputs = dict(depth=1, dimensions=3, orientation=8)
        if self.loss_center:
            self.outputs = dict(self.outputs, center=2)

    def adjust(self, centers: Centers, truth: GroundTruth, stride: int) -> Centers:
        if "cuboids" not in truth.attributes:
            raise UserError("The head needs 3D boxes: use data in KITTI's layout, and LoadCuboids.")
        if not self.loss_center:
            return centers
        # The middle of a truncated object may be out of sight. Its offset then reaches out to it.
        middles = _projected_middles(truth) / stride
        cells = middles.clamp(centers.boxes[..., :2], centers.boxes[..., 2:] - 1e-3).long()
        cells = torch.where(centers.is_trained[..., None], cells, centers.cells)
        return centers._replace(bumps=centers.bumps._replace(cells=cells))

    def losses(
        self, outputs: CellOutputs, centers: Centers, truth: GroundTruth, stride: int
    ) -> dict[str, Tensor]:
        depths, dimensions, orientations, *offsets = outputs.at(centers.cells, *self.outputs)
        cuboids = truth.attributes["cuboids"]
        is_to_scale = centers.is_trained & truth.attributes["is_to_scale"]
        # Nearer than 2 cm the depth has no slope left, so it lends the one that it has there.
        depths = depths - (depths.detach() - 4).clamp(min=0)
        depth_errors = unreduced(self.loss_depth, decode_depths(depths), cuboids[..., 5:6])
        dimension_errors = unreduced(self.loss_dimensions, dimensions, cuboids[..., :3])
        losses = dict(
            loss_depth=centers.mean(depth_errors, is_to_scale),
            loss_dimensions=centers.mean(dimension_errors, is_to_scale),
            loss_orientation=self._orientation_loss(
                orientations, centers, truth.attributes["alphas"]
            ),
        )
        if self.loss_center:
            true_offsets = _projected_middles(truth) / stride - centers.cells
            center_errors = unreduced(self.loss_center, offsets[0], true_offsets)
            losses["loss_center"] = centers.mean(center_errors, centers.is_trained)
        return losses

    def _orientation_loss(self, outputs: Tensor, centers: Centers, alphas: Tensor) -> Tensor:
        logits, residuals = outputs.unflatten(-1, (2, 4)).split(2, -1)
        is_in_bin, true_residuals = encode_alphas(alphas)
        surprise = -logits.log_softmax(-1).gather(-1, is_in_bin[..., None].long())[..., 0]
        counted = is_in_bin & centers.is_trained[..., None]  # (B, G, 2)
        terms = unreduced(self.loss_orientation, residuals, true_residuals).sum(-1) * counted
        residual_loss = (terms.sum((0, 1)) / counted.sum((0, 1)).clamp(min=1)).sum()
        return centers.mean(surprise.sum(-1, keepdim=True), centers.is_trained) + residual_loss

    def decode(
        self, outputs: Outputs, cells: Tensor, found: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        depths, dimensions, orientations, *offsets = outputs.at(cells, *self.outputs)
        middles = cells + offsets[0] if self.loss_center else box_centers(found["bboxes"])
        return dict(
            centers=middles[:, :, None],
            depths=decode_depths(depths[..., 0]),
            dimensions=dimensions,
            alphas=decode_alphas(orientations.unflatten(-1, (2, 4))),
        )

    def finish(self, found: dict[str, Tensor], meta: Mapping[str, Any]) -> dict[str, Tensor]:
        alphas, depths = found["alphas"], found["depths"]
        alphas = wrapped(math.pi - alphas) if meta.get("flip") else alphas
        if meta.get("camera") is None:
            return dict(alphas=alphas)
        camera = torch.as_tensor(meta["camera"]).to(depths)[..., None, :, :]
        centers = found["centers"][:, :, 0]
        return dict(
            alphas=alphas, cuboids=lift(centers, depths, found["dimensions"], alphas, camera)
        )


def _projected_middles(truth: GroundTruth) -> Tensor:
    return project(cuboid_centers(truth.attributes["cuboids"]), truth.attributes["cameras"])
