"""CenterNet, Keypoint Triplets (Duan et al., 2019): corner pairs that a centre must confirm."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from torch import Tensor

from ...errors import UserError
from ...geometry.boxes import box_centers, clamp_to
from ...geometry.views import View
from ...ops.backend import is_exporting
from ..coders.heatmaps import best_cells, local_maxima
from ..coders.pairs import Keypoints, best_pairs, confirming_scores, with_mirrored_pooled
from ..coders.triplets import KeypointTargets, TripletCoder
from ..detections import Detections, only, pooled, select
from ..ground_truth import GroundTruth
from ..layers.corner_pooling import CORNERS
from ..losses import per_object, unreduced
from ..networks.triplets import TripletNetwork, TripletOutputs
from .base import Coverage, is_repeat
from .heatmap import HeatmapHead, mean_over_stacks


@MODELS.register_module()
class TripletHead(TripletNetwork, HeatmapHead):
    """Its proposals are the pairs and, as boxes of no size marked `is_center`, the centres. The
    check waits until `suppress`, when all views have been pooled.

    Args:
        coder: The arguments of a `TripletCoder`.
        crowds: Trained as "objects", as the authors do, or left as "background".
    """

    stride_options = "coder.stride and num_stacks"

    def __init__(
        self,
        loss_heatmap: ConfigDict,
        loss_offset: ConfigDict,
        loss_embedding: ConfigDict,
        train_cfg: ConfigDict | None,
        test_cfg: ConfigDict,
        coder: Mapping[str, Any] | None = None,
        crowds: str = "objects",
        **network: Any,
    ) -> None:
        if crowds not in ("objects", "background"):
            raise ValueError(f"expected crowds to be objects or background, got {crowds!r}")
        super().__init__(**network)
        self.loss_heatmap, self.loss_offset, self.loss_embedding = map(
            MODELS.build, (loss_heatmap, loss_offset, loss_embedding)
        )
        self.coder = TripletCoder(**coder or {})
        self.input_strides = [self.coder.stride] * len(self.stacks)
        self.test_cfg, self.reads_ignored = test_cfg, crowds == "objects"

    def losses(self, outputs: list[TripletOutputs], truth: GroundTruth) -> dict[str, Tensor]:
        batch, _, height, width = outputs[0].features.shape
        targets = self.coder.encode(truth, height, width)
        shape = batch, self.num_classes, height, width
        heat = {kind: targets[kind].bumps.draw(truth.labels, shape) for kind in outputs[0].layers}
        return mean_over_stacks([self._stack_losses(stack, targets, heat) for stack in outputs])

    def coverage(self, truth: GroundTruth) -> Coverage:
        width, height = (-(-truth.canvas_sizes[0] // self.coder.stride)).tolist()
        targets = self.coder.encode(truth, height, width)
        is_object = targets["center"].bumps.heights[0] > 0
        cells = torch.stack([targets[kind].bumps.cells[0] for kind in self.stacks[0]])
        points = self.coder.decode(cells[:, is_object], torch.tensor(0.5), height, width)
        shares = is_repeat(cells[0], is_object) | is_repeat(cells[1], is_object)
        return Coverage(points.flatten(0, 1), ~is_object, shares)

    def _stack_losses(
        self, stack: TripletOutputs, targets: dict[str, KeypointTargets], heat: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        is_object = targets["center"].bumps.heights > 0
        heat_losses, offset_errors, embeddings = [], [], []
        for kind in stack.layers:
            outputs, (bumps, true_offsets) = stack.of(kind), targets[kind]
            offsets, *embedding = outputs.at(bumps.cells, *_values_of(kind))
            heat_losses.append(self.loss_heatmap(outputs.dense("heatmap"), heat[kind]))
            offset_errors.append(unreduced(self.loss_offset, offsets, true_offsets))
            embeddings += [values[..., 0] for values in embedding]
        return dict(
            loss_heatmap=torch.stack(heat_losses).sum(),
            loss_offset=per_object(torch.cat(offset_errors, 2), is_object),
            **self.loss_embedding(*embeddings, is_object),
        )

    @property
    def _checks_centers(self) -> bool:
        return self.with_center and self.test_cfg.center_check

    def decode(self, outputs: list[TripletOutputs]) -> Detections:
        (first, first_tags), (second, second_tags) = (self._peaks(outputs[-1], k) for k in CORNERS)
        is_match = (first_tags[0] - second_tags[0].mT).abs() <= self.test_cfg.embedding_distance
        found = best_pairs(first, second, is_match, self.test_cfg.pairs)
        found["is_center"] = torch.zeros_like(found["scores"], dtype=torch.bool)
        if self._checks_centers:
            found = pooled([found, _as_proposals(self._peaks(outputs[-1], "center")[0])])
        width = self.coder.canvas_side(outputs[-1].features.shape[3])
        return with_mirrored_pooled(found, width) if self.test_cfg.get("flip") else found

    def _peaks(self, stack: TripletOutputs, kind: str) -> tuple[Keypoints, list[Tensor]]:
        outputs = stack.of(kind)
        peaks = best_cells(local_maxima(outputs.scores("heatmap")), self.test_cfg.peaks)
        offsets, *embedding = outputs.at(peaks.cells, *_values_of(kind))
        points = self.coder.decode(peaks.cells, offsets, *stack.features.shape[2:])
        return Keypoints(peaks.scores, peaks.labels, points), embedding

    def heatmaps(self, outputs: list[TripletOutputs]) -> dict[str, Tensor]:
        return {kind: outputs[-1].of(kind).scores("heatmap").amax(1) for kind in outputs[-1].layers}

    def place(self, found: Detections, meta: Mapping[str, Any], rescale: bool) -> Detections:
        view, is_center = View.of(meta, rescale), found["is_center"]
        boxes = view.boxes_to_image(found["bboxes"])
        overhang = (boxes - clamp_to(boxes, *view.size)).abs() * boxes.new_tensor(view.scale * 2)
        placed = super().place(found, meta, rescale)
        scores = placed["scores"] * (overhang.amax(2) < (self.test_cfg.max_overhang or torch.inf))
        lends_centers = meta.get("zoom", 1) == 1  # other scales do not
        is_true = lends_centers and self.test_cfg.get("true_centers", False)
        center_scores = found["scores"] * (lends_centers and not is_true)
        placed["scores"] = torch.where(is_center, center_scores, scores)
        return pooled([placed, _true_centers(meta, boxes)]) if is_true else placed

    def suppress(self, found: Detections) -> Detections:
        found = dict(found)
        is_center = found.pop("is_center") & (found["scores"] > 0)
        if self._checks_centers:
            centers = self._centers_among(only(found, is_center))
            third = confirming_scores(found["bboxes"], found["labels"], centers)
            is_confirmed = (third > 0) & (found["scores"] > 0)  # no centre is inside another
            found = only(dict(found, scores=(2 * found["scores"] + third) / 3), is_confirmed)
        return super().suppress(found)

    def _centers_among(self, found: Detections) -> Keypoints:
        """Moves those that score to the front, in their order, and leaves the rest off."""
        is_center, length = found["scores"] > 0, found["scores"].shape[1]
        count = 2 * self.test_cfg.peaks if is_exporting() else int(is_center.sum(1).max())
        earliness = torch.arange(length, 0, -1, device=is_center.device) * is_center
        centers = select(found, earliness.topk(min(count, length)).indices)
        return Keypoints(centers["scores"], centers["labels"], centers["bboxes"][..., :2])


def _values_of(kind: str) -> tuple[str, ...]:
    return ("offset", "embedding") if kind in CORNERS else ("offset",)


def _as_proposals(centers: Keypoints) -> Detections:
    return dict(
        scores=centers.scores,
        labels=centers.labels,
        bboxes=torch.cat([centers.points] * 2, -1),
        corner_scores=torch.zeros_like(centers.points),
        is_center=torch.ones_like(centers.scores, dtype=torch.bool),
    )


def _true_centers(meta: Mapping[str, Any], like: Tensor) -> Detections:
    """For the paper's analysis of errors: the labelled centres, each with a score of 1."""
    if "instances" not in meta:
        raise UserError("true_centers needs the test pipeline to pack meta_keys=['instances'].")
    objects = [found for found in meta["instances"] if not found["ignore_flag"]]
    points = box_centers(like.new_tensor([found["bbox"] for found in objects]).view(-1, 4))
    labels = like.new_tensor([found["bbox_label"] for found in objects], dtype=torch.long)
    return _as_proposals(Keypoints(like.new_ones(1, len(labels)), labels[None], points[None]))
