"""MatrixNets' subnets, each shared by all layers. A GPU runs them on all layers at once."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...ops.backend import may_read
from ..assigners import MatrixRangeAssigner
from ..layers.dense import PRIOR_LOGIT, start_normal, start_small
from ..matrix import Atlas


class MatrixOutputs(NamedTuple):
    maps: dict[str, Tensor]  # float32, (B, channels, H, W) on the atlas; gutters hold anything
    atlas: Atlas

    def scores(self, name: str) -> Tensor:
        return self.maps[name].sigmoid() * self.atlas.is_cell

    def at(self, name: str, cells: Tensor) -> Tensor:
        """(B, ..., channels), at (B, ..., 2) cells of the atlas."""
        places = (cells[..., 1] * self.maps[name].shape[3] + cells[..., 0]).flatten(1)
        table = self.maps[name].flatten(2).mT
        values = table.gather(1, places[..., None].expand(-1, -1, table.shape[2]))
        return values.unflatten(1, cells.shape[1:-1])


class _Subnet(nn.ModuleList):
    def forward(self, x: Tensor, is_cell: Tensor | None = None) -> Tensor:
        *hidden, last = self
        for conv in hidden:
            x = (conv(x) if is_cell is None else conv(x) * is_cell).relu_()
        with torch.autocast(x.device.type, enabled=False):  # as in a `CellBranch`
            return last(x.float())


class MatrixNetwork(nn.Module):
    """The network of both MatrixNet heads.

    Args:
        outputs: The channels of each subnet. Names that end in "heatmap" are logits.
        size, band: Those of the `MatrixNeck`.
    """

    def __init__(
        self,
        outputs: Mapping[str, int],
        in_channels: int = 256,
        feat_channels: int = 256,
        stacked_convs: int = 4,
        size: int = 5,
        band: int = 2,
        init_std: float | None = 0.01,
    ) -> None:
        super().__init__()
        self.assigner, self.subnets = MatrixRangeAssigner(size, band), nn.ModuleDict()
        self.channels = list(outputs.values())
        for name, channels in outputs.items():
            widths = [in_channels, *[feat_channels] * stacked_convs, channels]
            convs = [nn.Conv2d(*pair, 3, padding=1) for pair in pairwise(widths)]
            for conv in convs[:-1]:
                start_normal(conv, init_std)
            start_small(convs[-1], bias=PRIOR_LOGIT if name.endswith("heatmap") else 0)
            self.subnets[name] = _Subnet(convs)

    def forward(self, maps: Sequence[Tensor]) -> MatrixOutputs:
        if len(maps) != len(self.assigner.layers):
            raise ValueError(
                f"expected {len(self.assigner.layers)} maps, got {len(maps)}: give the head the "
                "neck's size and band"
            )
        pack = partial(Atlas.pack, layers=self.assigner.layers, steps=self.assigner.steps)
        if may_read(maps[0]):  # a CPU has no launches to save, and would pay for the gaps
            packed, atlas = pack(
                [torch.cat([net(m) for net in self.subnets.values()], 1) for m in maps]
            )
            return MatrixOutputs(
                dict(zip(self.subnets, packed.split(self.channels, 1), strict=True)), atlas
            )
        packed, atlas = pack(maps)
        is_cell = atlas.is_cell.to(packed.dtype)
        return MatrixOutputs(
            {name: net(packed, is_cell) for name, net in self.subnets.items()}, atlas
        )
