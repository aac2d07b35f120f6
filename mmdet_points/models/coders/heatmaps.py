"""The radius of a point's bump, and the peaks of heatmaps. Maps are (B, C, H, W); cells are (x,
y)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


def exact_radius(width: Any, height: Any, min_iou: float) -> Any:
    """How far both corners of a box may move, whether in step, inwards or outwards, before the
    IoU falls to `min_iou`. Moving inwards always gets there first."""
    reach = width + height
    return (reach - (reach**2 - 4 * (1 - min_iou) * width * height) ** 0.5) / 4


def legacy_radius(width: Any, height: Any, min_iou: float) -> Any:
    """CornerNet's, which solves its quadratics wrongly: at 0.7, 3.3 to 4 times the exact radius.
    Its heirs' recipes were tuned with it."""
    reach = min_iou * (width + height)
    return (reach**2 + 4 * min_iou * (1 - min_iou) * width * height) ** 0.5 - reach


_FORMULAS = dict(exact=exact_radius, legacy=legacy_radius)


@dataclass(frozen=True)
class Radius:
    """The radius of an object's bump, in whole cells. `round_up` applies to the object's sides."""

    formula: str = "legacy"
    min_iou: float = 0.7
    round_up: bool = True

    def __post_init__(self) -> None:
        if self.formula not in _FORMULAS:
            raise ValueError(f"expected a formula in {list(_FORMULAS)}, got {self.formula!r}")

    def __call__(self, sizes: Tensor) -> Tensor:
        sizes = (sizes.detach().ceil() if self.round_up else sizes.detach()).clamp(min=0).double()
        return _FORMULAS[self.formula](sizes[..., 0], sizes[..., 1], self.min_iou).long()

    def largest(self, height: int, width: int) -> int:
        """Of any object on a map."""
        return int(_FORMULAS[self.formula](width, height, self.min_iou))


class Peaks(NamedTuple):
    scores: Tensor  # (B, K), best first
    labels: Tensor  # (B, K)
    cells: Tensor  # (B, K, 2)


def local_maxima(scores: Tensor) -> Tensor:
    """Zeroes each score that one of its eight neighbours beats."""
    return torch.where(scores == F.max_pool2d(scores, 3, 1, 1), scores, 0)


def best_cells(scores: Tensor, count: int, groups: Tensor | None = None) -> Peaks:
    """The highest scores of each image, over all classes together.

    With (L, P) `groups` of flattened cells, those of each group: the results are then (B, L, K).
    """
    batch, classes, _, width = scores.shape
    by_cell = scores.permute(0, 2, 3, 1).flatten(1, 2)
    # They lie in the cells with the highest best scores, so only those need sorting.
    bests = by_cell.amax(2) if groups is None else by_cell.amax(2)[:, groups]
    places = bests.topk(min(count, bests.shape[-1]), sorted=False).indices
    places = places if groups is None else groups.expand_as(bests).gather(2, places)
    shortlist = by_cell.gather(1, places.view(batch, -1, 1).expand(-1, -1, classes))
    shortlist = shortlist.view(*places.shape[:-1], -1)
    best, entries = shortlist.topk(min(count, shortlist.shape[-1]))
    places = places.gather(-1, entries // classes)
    return Peaks(best, entries % classes, torch.stack([places % width, places // width], -1))
