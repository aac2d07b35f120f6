"""The 3x3, ReLU, 1x1 branch of the heatmap detectors, which can run at single cells."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn

from .dense import on_rows

_HEAT_PRIOR = bias_init_with_prob(0.1)


class CellBranch(nn.Sequential):
    """Its outputs are float32. In bf16, sizes would be off by pixels, and neighbouring scores
    would tie, so that one object had several peaks."""

    def __init__(self, in_channels: int, hidden: int, outputs: int) -> None:
        super().__init__(
            nn.Conv2d(in_channels, hidden, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, outputs, 1),
        )

    def layers(self) -> list[Any]:
        return list(self)

    def forward(self, features: Tensor) -> Tensor:
        first, relu, last = self.layers()
        hidden = relu(first(features))
        with torch.autocast(features.device.type, enabled=False):
            return last(hidden.to(last.weight.dtype))

    def at(self, patches: Tensor) -> Tensor:
        """What `forward` gives at the cells that `patches_at` read: (B, N, outputs)."""
        first, relu, last = self.layers()
        weight = first.weight.permute(0, 2, 3, 1).flatten(1)
        with torch.autocast(patches.device.type, enabled=False):
            hidden = F.linear(patches.to(weight.dtype), weight, first.bias)
            return on_rows(last, relu(hidden))


def add_cell_branches(
    owner: nn.Module,
    outputs: Mapping[str, int],
    in_channels: int,
    hidden: int,
    small_start: bool = False,
) -> None:
    """A branch `<name>_head` for each output, of so many channels. Names that end in "heatmap" are
    logits. `small_start` starts the others' weights at N(0, 0.001²), not at PyTorch's defaults."""
    for name, channels in outputs.items():
        branch = CellBranch(in_channels, hidden, channels)
        first, _, last = branch.layers()
        if name.endswith("heatmap"):
            nn.init.constant_(last.bias, _HEAT_PRIOR)
        elif small_start:
            for conv in (first, last):
                nn.init.normal_(conv.weight, std=0.001)
                nn.init.zeros_(conv.bias)
        owner.add_module(f"{name}_head", branch)


class CellOutputs(NamedTuple):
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


def one_map_each(maps: Sequence[Tensor], stacks: int) -> Sequence[Tensor]:
    if len(maps) != stacks:
        raise ValueError(f"expected {stacks} feature maps (the head's num_stacks), got {len(maps)}")
    return maps


def patches_at(features: Tensor, cells: Tensor) -> Tensor:
    """The 3x3 squares around (B, N, 2) cells, with zeros beyond the map: (B, N, 9 * C)."""
    batch, channels, height, width = features.shape
    steps = torch.arange(-1, 2, device=cells.device)
    x, y = (cells[..., 0, None] + steps)[..., None, :], (cells[..., 1, None] + steps)[..., None]
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    images = torch.arange(batch, device=cells.device)[:, None, None, None]
    rows = (images * height + y % height) * width + x % width
    table = features.permute(0, 2, 3, 1).reshape(-1, channels)
    patches = table.index_select(0, rows.flatten()) * is_inside.view(-1, 1)
    return patches.view(*cells.shape[:2], 9 * channels)
