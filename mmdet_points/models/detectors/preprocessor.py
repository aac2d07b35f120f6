from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseDataPreprocessor

from ...stack.torch_features import send


@MODELS.register_module()
class PointDataPreprocessor(BaseDataPreprocessor):
    """Normalises and pads BGR uint8 images into a channels-last RGB batch, on the device.

    Unlike stock's, it leaves the labels on the host, from where they go in one piece a batch.
    """

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], pad_size_divisor: int = 32
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)
        self.pad_size_divisor = pad_size_divisor

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        images, samples = data["inputs"], data.get("data_samples")
        divisor = self.pad_size_divisor
        pad_shapes = [tuple(n + -n % divisor for n in image.shape[1:]) for image in images]
        height, width = map(max, zip(*pad_shapes, strict=True))
        batch = self.mean.new_zeros(len(images), height, width, 3).permute(0, 3, 1, 2)
        for canvas, image in zip(batch, images, strict=True):
            rgb = send(image, batch.device).flip(0)
            canvas[:, : image.shape[1], : image.shape[2]] = (rgb - self.mean) / self.std
        for sample, pad_shape in zip(samples or (), pad_shapes, strict=False):
            sample.set_metainfo(dict(batch_input_shape=(height, width), pad_shape=pad_shape))
        return dict(inputs=batch, data_samples=samples)
