import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from mmdet.models import SingleStageDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.utils import ConfigType, OptConfigType, OptMultiConfig
from mmengine.config import ConfigDict
from torch import Tensor

from ...ops import backend
from ...stack.devices import PRECISIONS, is_out_of_memory, resolve_precision
from ...stack.fast_paths import Results, release_memory
from ..detections import Detections, batched, by_image
from ..features import build_backbone, build_head, build_neck
from ..ground_truth import GroundTruth
from .fast_prediction import HEATMAP, FastPrediction
from .winograd import with_winograd


@MODELS.register_module()
class PointDetector(SingleStageDetector):
    """A backbone, a neck and a `PointHead`, channels-last and in mixed precision.

    Parts that do not fit each other are refused. The `in_channels` of a neck or a head may be left
    out, and then follows from the part before it.

    Args:
        precision: "auto", "fp32", "fp16" or "bf16". Coordinates and losses are always float32.
        cuda_graphs: On a GPU, replays steps and predictions on the shapes that keep coming, and
            predicts with folded weights. Forward hooks then do not fire. After replacing a module
            or writing to a weight's `.data`, call `eval()` again.
    """

    keeps_heatmaps = False  # as each sample's `pred_heatmaps`, for pictures

    def __init__(
        self,
        precision: str = "auto",
        cuda_graphs: bool = True,
        *,
        backbone: ConfigType,
        neck: OptMultiConfig = None,
        bbox_head: ConfigType,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        **base: Any,
    ) -> None:
        if precision not in ("auto", *PRECISIONS):
            raise ValueError(f"expected auto, fp32, fp16 or bf16 precision, got {precision!r}")
        # The parent builds its parts at once, whereas each needs the shapes of the one before it.
        super(SingleStageDetector, self).__init__(**base)
        self.backbone, shapes = build_backbone(backbone)
        if type(self).extract_feat is not SingleStageDetector.extract_feat:
            shapes = None  # a subclass may hand any maps from one part to the next
        if neck is not None:
            self.neck, shapes = build_neck(neck, shapes)
        head = ConfigDict(bbox_head, train_cfg=train_cfg, test_cfg=test_cfg)
        self.bbox_head: Any = build_head(head, shapes)
        self.train_cfg, self.test_cfg = train_cfg, test_cfg
        self.precision, self.cuda_graphs = precision, cuda_graphs
        self.fast_step: Callable[[Tensor, GroundTruth], dict[str, Tensor]] | None = None
        self.fast_prediction = FastPrediction()
        self.to(memory_format=torch.channels_last)

    def __getstate__(self) -> dict[str, Any]:
        """The fast paths read this model's weights, and would be wrong for a copy."""
        return dict(super().__getstate__(), fast_step=None, fast_prediction=None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(dict(state, fast_prediction=FastPrediction()))

    def train(self, mode: bool = True) -> "PointDetector":
        self.fast_prediction.model_may_have_changed = True
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> "PointDetector":
        self.fast_prediction = FastPrediction()  # the weights may move
        return super()._apply(*args, **kwargs)

    @property
    def compute_dtype(self) -> torch.dtype:
        return resolve_precision(self.precision, self.data_preprocessor.device, self.training)

    def autocast(self) -> torch.autocast:
        dtype, device = self.compute_dtype, self.data_preprocessor.device
        is_mixed = dtype != torch.float32
        # Within a caller's own autocast, a CUDA graph would go on reading freed casts.
        return torch.autocast(
            device.type, dtype if is_mixed else None, is_mixed, cache_enabled=self.training
        )

    def shortcuts(self, images: Tensor) -> AbstractContextManager[Any]:
        """Faster ways to the same results, in eager mode."""
        is_suited = backend.may_read(images) and self.compute_dtype == images.dtype == torch.float32
        return with_winograd(self) if is_suited else nullcontext()

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        """mmdet's FLOP counter traces this. It takes only tensors, and must see sparse branches."""
        if mode == "tensor" and torch.jit.is_tracing():
            return tuple(self.tensor_proposals(inputs).values())
        return super().forward(inputs, data_samples, mode)

    def loss(self, images: Tensor, samples: list[DetDataSample]) -> dict[str, Tensor]:
        self.fast_prediction.model_may_have_changed = True  # a fused optimiser leaves no trace
        truth = GroundTruth.of(samples, images.device, self.bbox_head.reads_ignored)
        if self.fast_step is not None and self.training and torch.is_grad_enabled():
            return self.fast_step(images, truth)
        with self.autocast(), self.shortcuts(images):
            return self.tensor_losses(images, truth)

    def tensor_losses(self, images: Tensor, truth: GroundTruth) -> dict[str, Tensor]:
        """The part of a step that sees only tensors, and is compiled and replayed."""
        return self.bbox_head.losses(self._forward(images), truth)

    def predict(
        self, images: Tensor, samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        found = self.bbox_head.suppress(batched(self.proposals(images, samples, rescale)))
        return self.add_pred_to_datasample(samples, by_image(found))

    def proposals(
        self, images: Tensor, samples: list[DetDataSample], rescale: bool = True
    ) -> list[Detections]:
        """For each image, as a batch of one; in the original image if `rescale` is set."""
        # GroupNorm sees padding, so an image runs with its own, whatever else is in the batch.
        by_shape = defaultdict(list)
        for index, sample in enumerate(samples):
            by_shape[tuple(sample.pad_shape)].append(index)
        placed: dict[int, Detections] = {}
        for (height, width), indices in by_shape.items():
            group = images if len(by_shape) == 1 else images[indices][..., :height, :width]
            found = self._within_memory(group.contiguous(memory_format=torch.channels_last))
            heatmaps = {
                name.removeprefix(HEATMAP): found.pop(name).cpu()
                for name in list(found)
                if name.startswith(HEATMAP)
            }
            for row, index in enumerate(indices):
                own = {name: values[row : row + 1] for name, values in found.items()}
                placed[index] = self.bbox_head.place(own, samples[index].metainfo, rescale)
                if heatmaps:
                    samples[index].pred_heatmaps = {k: v[row] for k, v in heatmaps.items()}
        return [placed[index] for index in range(len(samples))]

    def _within_memory(self, images: Tensor) -> Results:
        """No prediction depends on the rest of its batch, so one that is too large is halved."""
        fast = self.fast_prediction
        while True:
            size = min(len(images), fast.most_images or len(images))
            try:
                parts = [self.fastest_proposals(part) for part in images.split(size)]
                break
            except RuntimeError as error:
                if not is_out_of_memory(error) or (size == 1 and not fast.graphs.graphs):
                    raise
            if fast.graphs.graphs:
                fast.graphs.give_up("the GPU ran out of memory")
            else:
                fast.most_images = math.ceil(size / 2)
                release_memory()
        if len(parts) == 1:
            return parts[0]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def fastest_proposals(self, images: Tensor) -> Results:
        """`tensor_proposals` and any heatmaps, by the fastest way that the device has."""
        if self.training or torch.is_grad_enabled() or not (images.is_cuda and self.cuda_graphs):
            return self._plain_proposals(images)
        settings = self.keeps_heatmaps, repr(self.bbox_head.test_cfg)
        return self.fast_prediction(self, self._plain_proposals, images, settings)

    def _plain_proposals(self, images: Tensor) -> Results:
        head = self.bbox_head
        with self.autocast(), self.shortcuts(images):
            if not self.keeps_heatmaps:
                return self.tensor_proposals(images)
            outputs = self._forward(head.network_input(images))
            heatmaps = {HEATMAP + kind: maps for kind, maps in head.heatmaps(outputs).items()}
            return head.decode(outputs) | heatmaps

    def tensor_proposals(self, images: Tensor) -> Detections:
        """The part of a prediction that sees only tensors, and is replayed as a CUDA graph."""
        return self.bbox_head.decode(self._forward(self.bbox_head.network_input(images)))
