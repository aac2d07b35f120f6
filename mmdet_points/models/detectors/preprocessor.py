from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseDataPreprocessor

from ...stack.torch_features import send
from .color import ColorJitter


@MODELS.register_module()
class PointDataPreprocessor(BaseDataPreprocessor):
    """Pads and normalises BGR uint8 images into a channels-last batch, on the device.

    Unlike MMDetection's, it leaves the labels on the host, from where they go in one piece a batch.

    Args:
        mean, std: From 0 to 255, in the order of the network's channels.
        pad_shortfall: A padded side is this much less than a multiple of `pad_size_divisor`.
        test_margin: None pads with the mean colour, below and to the right. A number centres test
            images on black, on a canvas at least that many pixels larger.
        pad_with_mean: Centres them on the mean colour instead.
        color_jitter: The arguments of a `ColorJitter`, for training.
    """

    def __init__(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        bgr_to_rgb: bool = True,
        pad_size_divisor: int = 32,
        pad_shortfall: int = 0,
        test_margin: int | None = None,
        pad_with_mean: bool = False,
        color_jitter: dict[str, float] | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)
        self.register_buffer(
            "pad_color", self.mean * (pad_with_mean or test_margin is None), persistent=False
        )
        self.bgr_to_rgb, self.test_margin = bgr_to_rgb, test_margin
        self.pad_size_divisor, self.pad_shortfall = pad_size_divisor, pad_shortfall
        self.jitter = None if color_jitter is None else ColorJitter(bgr_to_rgb, **color_jitter)

    def placement(self, shape: Sequence[int], training: bool) -> tuple[tuple[int, ...], ...]:
        """The shape of an image's canvas, and the (x, y) of the image on it."""
        margin = None if training else self.test_margin
        needed = [side + (margin or 0) for side in shape]
        canvas = tuple(n + -(n + self.pad_shortfall) % self.pad_size_divisor for n in needed)
        if margin is None:
            return canvas, (0, 0)
        before = [outer // 2 - side // 2 for outer, side in zip(canvas, shape, strict=True)]
        return canvas, tuple(before[::-1])

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        images, samples = data["inputs"], data.get("data_samples")
        placements = [self.placement(image.shape[1:], training) for image in images]
        height, width = map(max, zip(*(canvas for canvas, _ in placements), strict=True))
        batch = self.mean.new_empty(len(images), height, width, 3).permute(0, 3, 1, 2)
        if any(image.shape[1:] != (height, width) for image in images):
            batch[:] = self.pad_color
        pieces = [(batch, images)] if torch.is_tensor(images) else zip(batch, images, strict=True)
        for (canvas, piece), (_, (left, top)) in zip(pieces, placements, strict=False):
            pixels = send(piece, batch.device)
            region = canvas[..., top : top + piece.shape[-2], left : left + piece.shape[-1]]
            region.copy_(pixels.flip(-3) if self.bgr_to_rgb else pixels)
        if training and self.jitter is not None:
            batch = self.jitter(batch)
        for sample, (shape, origin) in zip(samples or (), placements, strict=False):
            sample.set_metainfo(
                dict(batch_input_shape=(height, width), pad_shape=shape, pad_origin=origin)
            )
        return dict(inputs=batch.sub_(self.mean).div_(self.std), data_samples=samples)
