from typing import Any

from mmdet.models import HourglassNet
from mmdet.registry import MODELS

from ..features import FeatureShape, Shapes


@MODELS.register_module()
class StackedHourglass(HourglassNet):
    """MMDetection's, less the block that it builds between stacks even when there is only one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.num_stacks == 1:
            del self.inters

    def output_shapes(self, inputs: Shapes) -> Shapes:
        return [FeatureShape(conv.out_channels, 4) for conv in self.out_convs]
