"""The layers of Keypoint Triplets: for each kind of keypoint, a pooling block and its branches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mmcv.cnn import ConvModule
from torch import Tensor, nn

from ..layers.cell_branch import CellOutputs, add_cell_branches, one_map_each
from ..layers.corner_pooling import CORNERS, CascadeCornerPooling, CenterPooling, CornerPooling


class TripletOutputs(NamedTuple):
    """One stack's. A kind of keypoint is computed only when it is asked for."""

    features: Tensor
    layers: Any  # by kind: its `pooling` and its branches

    def of(self, kind: str) -> CellOutputs:
        """Of "top_left", "bottom_right" or "center"."""
        return CellOutputs(self.layers[kind]["pooling"](self.features), self.layers[kind])


class TripletNetwork(nn.Module):
    """With `with_center` and `cascade_pooling` off, this is CornerNet.

    Args:
        center_pooling: False predicts centres from an ordinary convolution.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 256,
        pooled_channels: int = 128,
        feat_channels: int = 256,
        num_stacks: int = 1,
        with_center: bool = True,
        center_pooling: bool = True,
        cascade_pooling: bool = True,
    ) -> None:
        super().__init__()
        self.num_classes, self.with_center = num_classes, with_center
        widths = in_channels, pooled_channels

        def layers(pooling: nn.Module, **outputs: int) -> nn.ModuleDict:
            owner = nn.ModuleDict(dict(pooling=pooling))
            add_cell_branches(
                owner, dict(heatmap=num_classes, offset=2, **outputs), in_channels, feat_channels
            )
            return owner

        corner_pooling = CascadeCornerPooling if cascade_pooling else CornerPooling
        self.stacks: Any = nn.ModuleList()
        for _ in range(num_stacks):
            stack = {
                kind: layers(corner_pooling(*widths, names), embedding=1)
                for kind, names in CORNERS.items()
            }
            if with_center and center_pooling:
                stack["center"] = layers(CenterPooling(*widths))
            elif with_center:
                stack["center"] = layers(
                    ConvModule(in_channels, in_channels, 3, padding=1, norm_cfg=dict(type="BN"))
                )
            self.stacks.append(nn.ModuleDict(stack))
        for module in self.modules():
            if isinstance(module, ConvModule):
                module.conv.reset_parameters()  # PyTorch's default, as the authors left it

    def forward(self, stacks: Sequence[Tensor]) -> list[TripletOutputs]:
        return list(map(TripletOutputs, one_map_each(stacks, len(self.stacks)), self.stacks))
