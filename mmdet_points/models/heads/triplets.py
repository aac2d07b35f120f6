"""CenterNet, Keypoint Triplets (Duan et al., 2019): corner pairs that a centre must confirm."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from ...errors import UserError
from ...geometry.boxes import box_centers, clamp_to
from ...geometry.views import View
from ..coders.heatmaps import best_cells, local_maxima
from ..coders.pairs import Keypoints, best_pairs, confirming_scores, with_mirrored_pooled
from ..coders.triplets import KeypointTargets, TripletCoder
from ..ground_truth import GroundTruth
from ..layers.corner_pooling import CORNERS
from ..losses import unreduced
from ..networks.triplets import TripletNetwork, TripletOutputs
from .heatmap import HeatmapHead, mean_over_stacks


@MODELS.register_module()
class TripletHead(TripletNetwork, HeatmapHead):
    """Its proposals are the pairs and, as boxes of no size marked `is_center`, the centres. The
    check waits until `suppress`, when all views have been pooled.

    Args:
        coder: The arguments of a `TripletCoder`.
        with_crowds: Trains on crowds as ordinary objects, as the authors do.
    """

    def __init__(
        self,
        loss_heatmap: ConfigDict,
        loss_offset: ConfigDict,
        loss_embedding: ConfigDict,
        train_cfg: ConfigDict | None,
        test_cfg: ConfigDict,
        coder: Mapping[str, Any] | None = None,
        with_crowds: bool = True,
        **network: Any,
    ) -> None:
        super().__init__(**network)
        self.loss_heatmap, self.loss_offset, self.loss_embedding = map(
            MODELS.build, (loss_heatmap, loss_offset, loss_embedding)
        )
        self.coder, self.test_cfg, self.reads_ignored = (
            TripletCoder(**coder or {}),
            test_cfg,
            with_crowds,
        )

    def losses(self, outputs: list[TripletOutputs], truth: GroundTruth) -> dict[str, Tensor]:
        batch, _, height, width = outputs[0].features.shape
        targets = self.coder.encode(truth, height, width)
        shape = batch, self.num_classes, height, width
        heat = {kind: targets[kind].bumps.draw(truth.labels, shape) for kind in outputs[0].layers}
        return mean_over_stacks([self._stack_losses(stack, targets, heat) for stack in outputs])

    def _stack_losses(
        self, stack: TripletOutputs, targets: dict[str, KeypointTargets], heat: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        is_object = targets["center"].bumps.heights > 0
        heat_losses, offset_errors, embeddings = [], [], []
        for kind in stack.layers:
            outputs, (bumps, true_offsets) = stack.of(kind), targets[kind]
            offsets, *embedding = outputs.at(bumps.cells, *_values_of(kind))
            heat_losses.append(self.loss_heatmap(outputs.dense("heatmap"), heat[kind]))
            offset_errors.append(unreduced(self.loss_offset, offsets, true_offsets).sum(2))
            embeddings += [values[..., 0] for values in embedding]
        return dict(
            loss_heatmap=torch.stack(heat_losses).sum(),
            loss_offset=(torch.stack(offset_errors) * is_object).sum()
            / is_object.sum().clamp(min=1),
            **self.loss_embedding(*embeddings, is_object),
        )

    @property
    def _checks_centers(self) -> bool:
        return self.with_center and self.test_cfg.center_check

    def decode(self, outputs: list[TripletOutputs]) -> dict[str, Tensor]:
        (first, first_tags), (second, second_tags) = (self._peaks(outputs[-1], k) for k in CORNERS)
        is_match = (first_tags[0] - second_tags[0].mT).abs() <= self.test_cfg.embedding_distance
        found = best_pairs(first, second, is_match, self.test_cfg.pairs)
        found["is_center"] = torch.zeros_like(found["scores"], dtype=torch.bool)
        if self._checks_centers:
            centers = _as_proposals(self._peaks(outputs[-1], "center")[0])
            found = {name: torch.cat([values, centers[name]], 1) for name, values in found.items()}
        if self.test_cfg.get("flip"):
            return with_mirrored_pooled(
                found, self.coder.canvas_side(outputs[-1].features.shape[3])
            )
        return found

    def _peaks(self, stack: TripletOutputs, kind: str) -> tuple[Keypoints, list[Tensor]]:
        outputs = stack.of(kind)
        peaks = best_cells(local_maxima(outputs.scores("heatmap")), self.test_cfg.peaks)
        offsets, *embedding = outputs.at(peaks.cells, *_values_of(kind))
        points = self.coder.decode(peaks.cells, offsets, *stack.features.shape[2:])
        return Keypoints(peaks.scores, peaks.labels, points), embedding

    def place(self, found: InstanceData, meta: Mapping[str, Any], rescale: bool) -> InstanceData:
        view = View.of(meta, rescale)
        boxes = view.boxes_to_image(found.bboxes)
        inside = clamp_to(boxes, *view.size)
        overhang = ((boxes - inside).abs() * boxes.new_tensor(view.scale * 2)).amax(1)
        is_pair = ~found.is_center & (overhang < (self.test_cfg.max_overhang or torch.inf))
        pairs = super().place(found[is_pair.nonzero()[:, 0]], meta, rescale)
        if not self._checks_centers or meta.get("zoom", 1) != 1:  # other scales lend no centres
            return pairs
        found.bboxes = inside
        is_true = self.test_cfg.get("true_centers")
        centers = _true_centers(meta, boxes) if is_true else found[found.is_center.nonzero()[:, 0]]
        return InstanceData.cat([pairs, centers])

    def suppress(self, proposals: Sequence[InstanceData]) -> list[InstanceData]:
        return super().suppress(list(map(self._confirmed, proposals)))

    def _confirmed(self, found: InstanceData) -> InstanceData:
        is_center = found.pop("is_center")
        if not self._checks_centers:
            return found
        centers, pairs = found[is_center.nonzero()[:, 0]], found[(~is_center).nonzero()[:, 0]]
        points = Keypoints(centers.scores, centers.labels, centers.bboxes[:, :2])
        third = confirming_scores(pairs.bboxes, pairs.labels, points)
        pairs.scores = (2 * pairs.scores + third) / 3
        return pairs[third.nonzero()[:, 0]]


def _values_of(kind: str) -> tuple[str, ...]:
    return ("offset", "embedding") if kind in CORNERS else ("offset",)


def _as_proposals(centers: Keypoints) -> dict[str, Tensor]:
    return dict(
        scores=centers.scores,
        labels=centers.labels,
        bboxes=torch.cat([centers.points] * 2, -1),
        corner_scores=torch.zeros_like(centers.points),
        is_center=torch.ones_like(centers.scores, dtype=torch.bool),
    )


def _true_centers(meta: Mapping[str, Any], like: Tensor) -> InstanceData:
    """For the paper's analysis of errors: the labelled centres, each with a score of 1."""
    if "instances" not in meta:
        raise UserError("true_centers needs the test pipeline to pack meta_keys=['instances'].")
    objects = [found for found in meta["instances"] if not found["ignore_flag"]]
    points = box_centers(like.new_tensor([found["bbox"] for found in objects]).view(-1, 4))
    labels = like.new_tensor([found["bbox_label"] for found in objects], dtype=torch.long)
    return InstanceData(**_as_proposals(Keypoints(like.new_ones(len(labels)), labels, points)))
