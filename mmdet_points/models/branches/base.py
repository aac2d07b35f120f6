from collections.abc import Callable, Mapping
from typing import Any, Protocol

from torch import Tensor, nn

from ..coders.centers import Centers
from ..ground_truth import GroundTruth
from ..layers.cell_branch import CellOutputs

Mirror = Callable[[Tensor], Tensor]
"""Takes an output of a mirrored image, with its channels last, to what the plain one would give."""


class Outputs(Protocol):
    """`CellOutputs`, or the mean of two mirrored views."""

    def scores(self, name: str) -> Tensor: ...

    def at(self, cells: Tensor, *names: str) -> list[Tensor]: ...


class Branch(nn.Module):
    """Names some outputs, and holds their targets, losses and decoding. The layers are the head's.

    Lengths are in cells; the head passes the `stride`, for labels that are in pixels.
    """

    outputs: Mapping[str, int]  # the channels of each

    def mirrors(self) -> dict[str, Mirror]:
        """The outputs that flip testing averages. The others come from the plain view alone."""
        return {}

    def adjust(self, centers: Centers, truth: GroundTruth, stride: int) -> Centers:
        """May move or mask the objects, before any branch sees them."""
        return centers

    def losses(
        self, outputs: CellOutputs, centers: Centers, truth: GroundTruth, stride: int
    ) -> dict[str, Tensor]:
        raise NotImplementedError

    def decode(
        self, outputs: Outputs, cells: Tensor, found: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """More (B, K, ...) fields for the peaks at `cells`, given those `found` before it."""
        raise NotImplementedError

    def finish(self, found: dict[str, Tensor], meta: Mapping[str, Any]) -> dict[str, Tensor]:
        """More fields or better ones, once the detections are in the image of `meta`."""
        return {}
