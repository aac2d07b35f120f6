"""LSNet (Duan et al., 2021): targets, losses and proposals for boxes, masks and poses."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from torch import Tensor

from ...errors import UserError
from ...geometry.boxes import bounds, box_centers, box_corners, has_area
from ...geometry.landmarks import LANDMARKS, bounds_of_known, mirror_order, side_midpoints
from ..coders.pyramid import best_cells_by_level
from ..coders.verification import verified_boxes
from ..detections import Detections
from ..grid import Grid, Rows, rows_holding
from ..ground_truth import GroundTruth, of_matched
from ..losses import per_object
from ..networks import LSNetNetwork, LSNetOutputs
from .base import Coverage, HeadTasks
from .two_stage import TwoStageHead, count_positives
from .verification import verification_losses


@MODELS.register_module()
class LSNetHead(LSNetNetwork, TwoStageHead):
    """Objects are assigned, and detections boxed, by the box branch; without one, by the bounds
    of the only task's landmarks.

    The box branch, and the one that classification samples at, train on every object. Any other
    trains on the objects that have its labels.

    Args:
        with_extreme: False regresses the middles of a box's sides, even where there is a mask.
        stage_weights: Of the first and second stage's losses, times `task_weights`, by default 1.
    """

    def __init__(
        self,
        loss_cls: ConfigDict,
        loss_vectors: ConfigDict,
        train_cfg: ConfigDict | None,
        test_cfg: ConfigDict,
        with_extreme: bool = True,
        stage_weights: Sequence[float] = (1.0, 2.0),
        task_weights: Mapping[str, float] | None = None,
        point_base_scale: float = 4,
        **network: Any,
    ) -> None:
        super().__init__(**network)
        self.configure(loss_cls, train_cfg, test_cfg)
        self.loss_vectors = MODELS.build(loss_vectors)
        self.with_extreme, self.point_base_scale = with_extreme, point_base_scale
        self.stage_weights, self.task_weights = tuple(stage_weights), dict(task_weights or {})
        self.box_task = "bbox" if "bbox" in self.coders else self.classify_at
        self.mirror_orders = {
            LANDMARKS[task]: mirror_order(LANDMARKS[task], coder.landmarks, self.skeleton)
            for task, coder in self.coders.items()
        }

    @classmethod
    def declared_tasks(cls, cfg: Mapping[str, Any]) -> HeadTasks:
        tasks = tuple(cfg.get("tasks") or ("bbox",))
        return HeadTasks(
            learned=tasks,
            # A mask has a box. The bounds of keypoints are not the object's box.
            predicted=("bbox", *tasks) if tasks == ("segm",) else tasks,
            lead=cfg.get("classify_at") or tasks[0],
            skeleton_key="skeleton" if "keypoints" in tasks else None,
        )

    def losses(self, outputs: LSNetOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        grid, truth = outputs.grid, self.as_assigned(truth)
        init_boxes = self.coders[self.box_task].boxes(outputs.init_vectors[self.box_task].detach())
        init, refine = self.matches(grid, init_boxes, truth)
        losses = dict(loss_cls=self.class_loss(outputs.logits, truth, refine))
        for stage, matches, weight in zip(
            ("init", "refine"), (init, refine), self.stage_weights, strict=True
        ):
            rows = rows_holding(matches.flatten() >= 0)
            for task in self.coders:
                if stage == "init":
                    vectors = outputs.init_vectors[task][rows]
                else:
                    vectors = self.refined_vectors(outputs, task, rows)
                loss = self._vector_loss(task, vectors, grid, rows, truth, matches)
                losses[f"loss_{task}_{stage}"] = weight * self.task_weights.get(task, 1) * loss
        if outputs.verification is not None:
            losses.update(verification_losses(outputs.verification, grid, truth))
        return losses

    def coverage(self, truth: GroundTruth) -> Coverage:
        return super().coverage(self.as_assigned(truth))

    def as_assigned(self, truth: GroundTruth) -> GroundTruth:
        """The objects as this head sees them: with its boxes, and with landmarks for each task."""
        landmarks = dict(truth.landmarks)
        if not (self.with_extreme and "extremes" in landmarks):
            landmarks["extremes"] = F.pad(side_midpoints(truth.boxes), (0, 1), value=1)
        for task, coder in self.coders.items():
            found = landmarks.get(LANDMARKS[task])
            if found is None or found.shape[2] != coder.landmarks:
                raise UserError(
                    f"The head needs {coder.landmarks} {LANDMARKS[task]} an object: use a "
                    f"PointCocoDataset with {task!r} in its `tasks`, and LoadLandmarks."
                )
        boxes = truth.boxes
        if self.box_task != "bbox":
            labels = landmarks[LANDMARKS[self.box_task]]
            boxes = bounds(labels[..., :2]) if self.box_task == "segm" else bounds_of_known(labels)
        return truth._replace(boxes=boxes * has_area(truth.boxes)[..., None], landmarks=landmarks)

    def targets(
        self, task: str, grid: Grid, rows: Rows, truth: GroundTruth, matches: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For rows: their encoded vectors, which of those are known, and their true boxes."""
        labels = truth.landmarks[LANDMARKS[task]]
        boxes = bounds(labels[..., :2]) if task == "segm" else truth.boxes
        centers = F.pad(box_centers(truth.boxes), (0, 1), value=1)[:, :, None]
        labels = of_matched(torch.cat([labels, centers], 2), matches, rows)
        vectors = self.coders[task].encode(grid.in_strides(labels[..., :2], rows))
        boxes = grid.in_strides(box_corners(of_matched(boxes, matches, rows)), rows).flatten(1)
        known = labels[..., 2] > 0
        return vectors, known if task == "keypoints" else torch.ones_like(known), boxes

    def _vector_loss(
        self,
        task: str,
        vectors: Tensor,
        grid: Grid,
        rows: Rows,
        truth: GroundTruth,
        matches: Tensor,
    ) -> Tensor:
        is_positive = matches >= 0
        if task not in ("bbox", self.classify_at):
            is_labelled = (truth.landmarks[LANDMARKS[task]][..., 2] > 0).any(2)
            is_positive = is_positive & of_matched(is_labelled, matches).view_as(matches)
        targets, known, true_boxes = self.targets(task, grid, rows, truth, matches)
        counted = is_positive.flatten()[rows]
        # Other rows copy their targets, lest an infinite slope there meet a zero weight.
        vectors = torch.where(counted[:, None, None], vectors, targets)
        unit = self.point_base_scale
        boxes = self.coders[task].boxes(vectors)
        terms = self.loss_vectors(
            task, vectors / unit, targets / unit, known, boxes / unit, true_boxes / unit
        )
        return per_object(terms, counted, count_positives(is_positive))

    def decode(self, outputs: LSNetOutputs) -> Detections:
        grid = outputs.grid
        rows, labels, scores = best_cells_by_level(outputs.logits, grid, self.test_cfg)
        fields = dict(scores=scores, labels=labels, origins=grid.at(grid.locations, rows)[:, None])
        for task, coder in self.coders.items():
            vectors = self.refined_vectors(outputs, task, rows)
            fields[LANDMARKS[task]] = grid.in_pixels(coder.decode(vectors[:, :-1]), rows)
            if task == self.box_task:
                fields["bboxes"] = grid.boxes_in_pixels(coder.boxes(vectors), rows)
        if outputs.verification is not None:
            _, heat, offsets = outputs.verification
            fields["bboxes"] = verified_boxes(fields["bboxes"], rows, grid, heat, offsets)
        return grid.by_image(**fields)
