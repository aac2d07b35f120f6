from collections import defaultdict
from typing import Any

import torch
from mmdet.models import SingleStageDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ...errors import UserError
from ...geometry.boxes import bounds, box_corners, has_area
from ...geometry.views import clip_to_view, to_original
from ...stack.torch_features import PRECISIONS, resolve_precision
from ..ground_truth import GroundTruth


@MODELS.register_module()
class PointDetector(SingleStageDetector):
    """A backbone, a neck and a `PointHead`, channels-last and in mixed precision on a GPU.

    Args:
        precision: "auto", "fp32", "fp16" or "bf16". Coordinates and losses are always float32.
    """

    def __init__(self, precision: str = "auto", **parts: Any) -> None:
        if precision not in ("auto", *PRECISIONS):
            raise ValueError(f"expected auto, fp32, fp16 or bf16 precision, got {precision!r}")
        super().__init__(**parts)
        self.precision = precision
        self.to(memory_format=torch.channels_last)

    @property
    def compute_dtype(self) -> torch.dtype:
        return resolve_precision(self.precision, self.data_preprocessor.device)

    def _autocast(self) -> torch.autocast:
        dtype, device = self.compute_dtype, self.data_preprocessor.device
        is_mixed = dtype != torch.float32
        return torch.autocast(device.type, dtype if is_mixed else None, enabled=is_mixed)

    def loss(self, images: Tensor, samples: list[DetDataSample]) -> dict[str, Tensor]:
        truth = GroundTruth.of(samples, images.device)
        with self._autocast():
            return self.tensor_losses(images, truth)

    def tensor_losses(self, images: Tensor, truth: GroundTruth) -> dict[str, Tensor]:
        """The part of a step that sees only tensors, which `CompileHook` compiles."""
        return self.bbox_head.losses(self._forward(images), truth)

    def predict(
        self, images: Tensor, samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        proposals = self.proposals(images, samples, rescale)
        return self.add_pred_to_datasample(samples, list(map(self.bbox_head.suppress, proposals)))

    def proposals(
        self, images: Tensor, samples: list[DetDataSample], rescale: bool = True
    ) -> list[InstanceData]:
        """Each image's detections before NMS, in the original image if `rescale` is set."""
        # GroupNorm sees padding, so an image runs with its own, whatever else is in the batch.
        by_shape = defaultdict(list)
        for index, sample in enumerate(samples):
            by_shape[tuple(sample.pad_shape)].append(index)
        found: dict[int, InstanceData] = {}
        for (height, width), indices in by_shape.items():
            group = images if len(by_shape) == 1 else images[indices][..., :height, :width]
            with self._autocast():
                outputs = self._forward(group.contiguous(memory_format=torch.channels_last))
                found.update(zip(indices, self.bbox_head.proposals(outputs), strict=True))
        return [
            self._placed(found[i], sample.metainfo, rescale) for i, sample in enumerate(samples)
        ]

    def _placed(self, found: InstanceData, meta: dict[str, Any], rescale: bool) -> InstanceData:
        """Boxes and landmarks are clipped to the image. RepPoints' points show what was sampled."""
        found.bboxes = box_corners(found.bboxes)
        is_visible = has_area(clip_to_view(found.bboxes, meta).flatten(1))
        for name, points in found.items():
            if points.ndim == 3:
                points = points if name == "points" else clip_to_view(points, meta)
                found[name] = to_original(points, meta) if rescale else points
        if rescale and meta.get("flip"):
            self._swap_sides(found, meta["flip_direction"])
        found.bboxes = bounds(found.bboxes)
        return found[is_visible.nonzero()[:, 0]]

    def _swap_sides(self, found: InstanceData, direction: str) -> None:
        for name, order in self.bbox_head.mirror_orders.items():
            if order is None or direction != "horizontal":
                raise UserError(f"Testing can mirror {name} only horizontally, with flip_pairs.")
            found[name] = found[name][:, order]
