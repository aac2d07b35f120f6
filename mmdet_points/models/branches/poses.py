from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from ...errors import UserError
from ...geometry.boxes import clamp_to
from ...geometry.landmarks import Skeleton, mirror_order
from ..coders.centers import Centers
from ..coders.heatmaps import best_cells, local_maxima
from ..coders.joints import snapped_joints
from ..ground_truth import GroundTruth
from ..layers.cell_branch import CellOutputs
from ..losses import unreduced
from .base import Branch, Mirror, Outputs


@MODELS.register_module()
class PoseBranch(Branch):
    """Regresses each joint from the centre's cell. With the two further losses, it also learns a
    heatmap for each joint, and snaps the regressed joints to the peaks of those.

    Args:
        snapping: `candidates`, the peaks of each heatmap; their `min_score`; and their `reach`, as
            in `snapped_joints`. None leaves the joints as they are regressed.
    """

    def __init__(
        self,
        skeleton: Skeleton,
        loss_joints: dict[str, Any],
        loss_joint_heatmap: dict[str, Any] | None = None,
        loss_joint_offset: dict[str, Any] | None = None,
        snapping: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.count, self.snapping = len(skeleton["joints"]), snapping
        self.mirror_order = mirror_order("keypoints", self.count, skeleton)
        self.loss_joints = MODELS.build(loss_joints)
        self.outputs = dict(joints=2 * self.count)
        if loss_joint_heatmap and loss_joint_offset:
            self.loss_joint_heatmap = MODELS.build(loss_joint_heatmap)
            self.loss_joint_offset = MODELS.build(loss_joint_offset)
            self.outputs = dict(self.outputs, joint_heatmap=self.count, joint_offset=2)
        elif loss_joint_heatmap or loss_joint_offset or snapping:
            raise ValueError(
                "loss_joint_heatmap and loss_joint_offset go together, and snapping needs them"
            )

    def mirrors(self) -> dict[str, Mirror]:
        order = self.mirror_order
        if order is None:
            raise UserError("Flip testing needs the skeleton's flip_pairs.")

        def swapped(values: Tensor) -> Tensor:  # indexing by a list would copy it from the host
            return torch.stack([values[..., joint] for joint in order], -1)

        return dict(
            joint_heatmap=swapped,
            joints=lambda v: torch.stack(
                [-swapped(v[..., ::2]), swapped(v[..., 1::2])], -1
            ).flatten(-2),
        )

    def _labels(self, truth: GroundTruth) -> Tensor:
        labels = truth.landmarks.get("keypoints")
        if labels is None or labels.shape[2] != self.count:
            raise UserError(
                f"The head needs {self.count} keypoints an object: use a PointCocoDataset with "
                "'keypoints' in its `tasks`, and LoadLandmarks."
            )
        return labels

    def adjust(self, centers: Centers, truth: GroundTruth, stride: int) -> Centers:
        """An object with no labelled joint is a peak, and no more."""
        is_labelled = (self._labels(truth)[..., 2] != 0).any(2)
        return centers._replace(is_trained=centers.is_trained & is_labelled)

    def losses(
        self, outputs: CellOutputs, centers: Centers, truth: GroundTruth, stride: int
    ) -> dict[str, Tensor]:
        height, width = outputs.features.shape[2:]
        labels = self._labels(truth)
        joints = labels[..., :2] / stride  # (B, G, K, 2)
        cells = clamp_to(joints, width - 1, height - 1).long()
        is_on_map = (cells == joints.floor()).all(-1)
        known = (is_on_map & (labels[..., 2] > 0) & centers.is_trained[..., None]).flatten(1)

        (vectors,) = outputs.at(centers.cells, "joints")
        true_vectors = (joints - centers.cells[:, :, None]).flatten(1, 2)
        vector_errors = unreduced(self.loss_joints, vectors.view_as(true_vectors), true_vectors)
        losses = dict(loss_joints=centers.mean(vector_errors, known))
        if "joint_heatmap" not in self.outputs:
            return losses

        joints, cells = joints.flatten(1, 2), cells.flatten(1, 2)
        radii = centers.bumps.radii[..., None].expand_as(is_on_map).flatten(1)
        kinds = torch.arange(self.count, device=cells.device).expand_as(is_on_map).flatten(1)
        logits = outputs.dense("joint_heatmap")
        bumps = centers.bumps._replace(cells=cells, radii=radii, heights=known.float())
        (offsets,) = outputs.at(cells, "joint_offset")
        offset_errors = unreduced(self.loss_joint_offset, offsets, joints - cells)
        return dict(
            losses,
            loss_joint_heatmap=self.loss_joint_heatmap(logits, bumps.draw(kinds, logits.shape)),
            loss_joint_offset=centers.mean(offset_errors, known),
        )

    def decode(
        self, outputs: Outputs, cells: Tensor, found: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        (vectors,) = outputs.at(cells, "joints")
        joints = cells[:, :, None] + vectors.unflatten(2, (self.count, 2))
        if not self.snapping:
            return dict(keypoints=joints)
        maxima = local_maxima(outputs.scores("joint_heatmap"))
        peaks = best_cells(maxima.flatten(0, 1)[:, None], self.snapping["candidates"])
        peak_cells = peaks.cells.view(cells.shape[0], -1, 2)
        (offsets,) = outputs.at(peak_cells, "joint_offset")
        candidates = (peak_cells + offsets).unflatten(1, (self.count, -1))
        is_candidate = (peaks.scores > self.snapping["min_score"]).view(candidates.shape[:3])
        reach = self.snapping["reach"]
        return dict(
            keypoints=snapped_joints(joints, found["bboxes"], candidates, is_candidate, reach)
        )
