from typing import Any

from mmdet.models import HourglassNet
from mmdet.registry import MODELS


@MODELS.register_module()
class StackedHourglass(HourglassNet):
    """Stock's, less the block that it builds between stacks even when there is only one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.num_stacks == 1:
            del self.inters
