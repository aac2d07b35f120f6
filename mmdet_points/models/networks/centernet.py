"""The output layers of Objects as Points: a `CellBranch` for each named output, on each stack."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from ..layers.cell_branch import HEAT_PRIOR, CellBranch, patches_at


class StackOutputs(NamedTuple):
    """Computes an output only when it is asked for, and only where."""

    features: Tensor
    layers: nn.Module

    def dense(self, name: str) -> Tensor:
        """(B, channels, H, W)."""
        return getattr(self.layers, f"{name}_head")(self.features)

    def scores(self, name: str) -> Tensor:
        return self.dense(name).sigmoid()

    def at(self, cells: Tensor, *names: str) -> list[Tensor]:
        """(B, N, channels) for each name, at (B, N, 2) cells."""
        patches = patches_at(self.features, cells)
        return [getattr(self.layers, f"{name}_head").at(patches) for name in names]


class CenterNetNetwork(nn.Module):
    """The last stack's layers are this module's own, under stock's names.

    Args:
        outputs: The channels of each output. Those whose names end in "heatmap" are logits.
        small_start: Starts the other outputs' weights at N(0, 0.001²), not at PyTorch's defaults.
    """

    def __init__(
        self,
        outputs: Mapping[str, int],
        in_channels: int,
        feat_channels: int,
        num_stacks: int = 1,
        small_start: bool = False,
    ) -> None:
        super().__init__()
        self.earlier_stacks = nn.ModuleList(nn.Module() for _ in range(num_stacks - 1))
        for stack in (*self.earlier_stacks, self):
            for name, channels in outputs.items():
                branch = CellBranch(in_channels, feat_channels, channels)
                if name.endswith("heatmap"):
                    nn.init.constant_(branch[2].bias, HEAT_PRIOR)
                elif small_start:
                    for conv in (branch[0], branch[2]):
                        nn.init.normal_(conv.weight, std=0.001)
                        nn.init.zeros_(conv.bias)
                stack.add_module(f"{name}_head", branch)

    def forward(self, stacks: Sequence[Tensor]) -> list[StackOutputs]:
        layers = (*self.earlier_stacks, self)
        if len(stacks) != len(layers):
            raise ValueError(f"expected {len(layers)} feature maps (num_stacks), got {len(stacks)}")
        return list(map(StackOutputs, stacks, layers))
