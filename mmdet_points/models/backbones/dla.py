import re
from typing import Any

from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor

from ..features import FeatureShape, Shapes


@MODELS.register_module()
class DLATrunk(BaseModule):
    """One of timm's DLAs (Yu et al., 2018), under its own key names. Gives strides 4 to 32."""

    def __init__(self, name: str = "dla34", init_cfg: dict[str, Any] | None = None) -> None:
        import timm  # importing it takes a second, and only these models need it

        if not re.fullmatch(r"dla\w+", name):  # timm would fetch some names from the hub
            raise ValueError(f"expected the name of a DLA, such as dla34, got {name!r}")
        super().__init__(init_cfg)
        trunk = timm.create_model(name)
        for stage in ("base_layer", *(f"level{level}" for level in range(6))):
            self.add_module(stage, trunk.get_submodule(stage))
        levels: Any = trunk.feature_info
        self.shapes = [FeatureShape(level["num_chs"], level["reduction"]) for level in levels[-4:]]

    def output_shapes(self, inputs: Shapes) -> Shapes:
        return self.shapes

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.children():
            maps.append(stage(maps[-1]))
        return maps[-4:]
