"""MatrixNets' rule: an object goes to every layer on which it is about 3 to 6 cells each way."""

from typing import Any

import torch
from mmdet.models.task_modules import AssignResult, BaseAssigner
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...geometry.boxes import box_centers, box_sizes, has_area
from ..matrix import BASE_STRIDE, matrix_layers
from .base import BACKGROUND

LAYERS_AN_OBJECT = 4  # at most: on each axis, a size is in two of the relaxed ranges
_BASE_RANGE, _LARGEST, _RELAXED = (24, 48), 2000, (0.8, 1.3)


@TASK_UTILS.register_module()
class MatrixRangeAssigner(nn.Module, BaseAssigner):
    """`size` and `band` are those of the `MatrixNeck`. With no band, the longer side decides."""

    steps: Tensor  # (L, 2): each layer's column and row
    ranges: Tensor  # (L, 2, 2): its least and its greatest width and height, in pixels

    def __init__(self, size: int = 5, band: int = 2) -> None:
        super().__init__()
        self.layers, self.band = matrix_layers(size, band), band

        def limits(step: int, across: int) -> tuple[float, float]:
            """A layer at the edge of the band also takes what lies beyond it."""
            has_finer = step > 0 and (not band or across - (step - 1) <= band)
            least, greatest = (side * 2**step for side in _BASE_RANGE)
            greatest = greatest if step < size - 1 else _LARGEST
            return _RELAXED[0] * least * has_finer, _RELAXED[1] * greatest

        ranges = [(limits(column, row), limits(row, column)) for row, column in self.layers]
        self.register_buffer("ranges", torch.tensor(ranges).mT, persistent=False)
        self.register_buffer("steps", torch.tensor(self.layers).flip(1), persistent=False)

    @property
    def strides(self) -> Tensor:
        """(L, 2), across and down."""
        return BASE_STRIDE * 2**self.steps

    def is_in_range(self, sizes: Tensor) -> Tensor:
        """(..., L, N, 2) widths and heights give (..., L, N): which suit their layers."""
        sizes = sizes if self.band else sizes.amax(-1, keepdim=True)
        return ((sizes >= self.ranges[:, :1]) & (sizes <= self.ranges[:, 1:])).all(-1)

    def layers_of(self, boxes: Tensor) -> Tensor:
        """(..., G, 4) give (..., G, L). An object that suits no layer goes to the last."""
        suits = self.is_in_range(box_sizes(boxes)[..., None, :, :]).mT
        last = ~suits[..., :-1].any(-1, keepdim=True) | suits[..., -1:]
        return torch.cat([suits[..., :-1], last], -1) & has_area(boxes)[..., None]

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        """For heads whose priors are (x, y, stride across, stride down), such as YOLOX's.

        On each of its layers, an object claims the prior nearest to its centre. The smaller wins.
        """
        priors = pred_instances.priors
        boxes = torch.cat([get_box_tensor(gt_instances.bboxes), priors.new_zeros(1, 4)])
        is_on_layer = (priors[:, 2:] == self.to(priors.device).strides[:, None]).all(-1)  # (L, P)
        if not is_on_layer.any(0).all():
            raise ValueError(f"expected the head to have the strides {self.strides.tolist()}")
        objects, layers = self.layers_of(boxes).nonzero().T
        gaps = ((box_centers(boxes)[objects, None] - priors[:, :2]) / priors[:, 2:]).norm(dim=2)
        nearest = torch.where(is_on_layer[layers], gaps, torch.inf).argmin(1)
        claims = torch.full((len(boxes), len(priors)), torch.inf, device=priors.device)
        claims[objects, nearest] = box_sizes(boxes).prod(1)[objects]
        areas, owners = claims.min(0)
        matches = torch.where(areas.isfinite(), owners, BACKGROUND)
        labels = torch.cat([gt_instances.labels, gt_instances.labels.new_full((1,), -1)])
        return AssignResult(len(gt_instances), matches + 1, (matches >= 0).float(), labels[matches])
