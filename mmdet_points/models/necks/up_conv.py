from collections.abc import Sequence

from mmdet.models import CTResNetNeck
from mmdet.registry import MODELS

from ..features import FeatureShape, Shapes, require_pyramid
from ..layers import FastDCNv2


@MODELS.register_module()
class UpConvNeck(CTResNetNeck):
    """MMDetection's three deformable up-convolutions, on our operator.

    Args:
        dcn_bias: The authors' layers have a bias, and MMDetection's have none.
    """

    def __init__(
        self, in_channels: int, channels: Sequence[int] = (256, 128, 64), dcn_bias: bool = True
    ) -> None:
        super().__init__(in_channels, channels, [4] * len(channels))
        for block in self.deconv_layers[::2]:
            sizes = block.conv.in_channels, block.conv.out_channels
            block.conv = FastDCNv2(*sizes, 3, padding=1, bias=dcn_bias)

    def output_shapes(self, inputs: Shapes) -> Shapes:
        upsampling = self.deconv_layers[1::2]
        stride = require_pyramid(self, inputs[-1:]) >> len(upsampling)
        return [FeatureShape(upsampling[-1].out_channels, stride)]
