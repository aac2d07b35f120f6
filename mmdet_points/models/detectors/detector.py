from collections import defaultdict
from typing import Any

import torch
from mmdet.models import SingleStageDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor

from ...stack.cuda_graphs import GraphCache
from ...stack.devices import PRECISIONS, resolve_precision
from ..detections import Detections, batched, by_image
from ..ground_truth import GroundTruth
from ..heads import PointHead
from ..layers.shortcuts import add_shortcuts


@MODELS.register_module()
class PointDetector(SingleStageDetector):
    """A backbone, a neck and a `PointHead`, channels-last and in mixed precision on a GPU.

    Args:
        precision: "auto", "fp32", "fp16" or "bf16". Coordinates and losses are always float32.
        cuda_graphs: Replays predictions on the shapes that keep coming. Forward hooks then do not
            fire, and after replacing a module, `eval()` must be called again.
    """

    keeps_heatmaps = False  # as each sample's `pred_heatmaps`, for pictures

    def __init__(self, precision: str = "auto", cuda_graphs: bool = True, **parts: Any) -> None:
        if precision not in ("auto", *PRECISIONS):
            raise ValueError(f"expected auto, fp32, fp16 or bf16 precision, got {precision!r}")
        super().__init__(**parts)
        self.precision, self.cuda_graphs = precision, cuda_graphs
        add_shortcuts(self)
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> "PointDetector":
        self._graphs = GraphCache()
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> "PointDetector":
        self._graphs = GraphCache()  # the weights may move
        return super()._apply(*args, **kwargs)

    @property
    def compute_dtype(self) -> torch.dtype:
        return resolve_precision(self.precision, self.data_preprocessor.device, self.training)

    def _autocast(self) -> torch.autocast:
        dtype, device = self.compute_dtype, self.data_preprocessor.device
        is_mixed = dtype != torch.float32
        # A CUDA graph would go on reading cached weights after they are freed.
        return torch.autocast(
            device.type, dtype if is_mixed else None, is_mixed, cache_enabled=self.training
        )

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        """mmdet's FLOP counter traces this. It takes only tensors, and must see sparse branches."""
        if mode == "tensor" and torch.jit.is_tracing():
            return tuple(self.tensor_proposals(inputs).values())
        return super().forward(inputs, data_samples, mode)

    def loss(self, images: Tensor, samples: list[DetDataSample]) -> dict[str, Tensor]:
        truth = GroundTruth.of(samples, images.device, self.bbox_head.reads_ignored)
        with self._autocast():
            return self.tensor_losses(images, truth)

    def tensor_losses(self, images: Tensor, truth: GroundTruth) -> dict[str, Tensor]:
        """The part of a step that sees only tensors, which `CompileHook` compiles."""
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
            found, heatmaps = self._on_canvas(group.contiguous(memory_format=torch.channels_last))
            for row, index in enumerate(indices):
                own = {name: values[row : row + 1] for name, values in found.items()}
                placed[index] = self.bbox_head.place(own, samples[index].metainfo, rescale)
                if heatmaps:
                    samples[index].pred_heatmaps = {k: v[row].cpu() for k, v in heatmaps.items()}
        return [placed[index] for index in range(len(samples))]

    def _on_canvas(self, images: Tensor) -> tuple[Detections, dict[str, Tensor]]:
        head = self.bbox_head
        with self._autocast():
            if self.keeps_heatmaps and type(head).heatmaps is not PointHead.heatmaps:
                outputs = self._forward(head.network_input(images))
                return head.decode(outputs), head.heatmaps(outputs)
            if not self.cuda_graphs:
                return self.tensor_proposals(images), {}
            settings = self.precision, repr(head.test_cfg)
            return self._graphs.call(self.tensor_proposals, images, settings), {}

    def tensor_proposals(self, images: Tensor) -> Detections:
        """The part of a prediction that sees only tensors, and is replayed as a CUDA graph."""
        return self.bbox_head.decode(self._forward(self.bbox_head.network_input(images)))
