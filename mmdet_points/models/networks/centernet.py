"""The output layers of Objects as Points: a `CellBranch` for each named output, on each stack."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from ..layers.cell_branch import CellOutputs, add_cell_branches, one_map_each


class CenterNetNetwork(nn.Module):
    """The last stack's layers are this module's own, under MMDetection's names."""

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
            add_cell_branches(stack, outputs, in_channels, feat_channels, small_start)

    def forward(self, stacks: Sequence[Tensor]) -> list[CellOutputs]:
        owners = *self.earlier_stacks, self
        return list(map(CellOutputs, one_map_each(stacks, len(owners)), owners))
