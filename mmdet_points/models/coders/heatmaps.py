"""The radius of a point's bump, and the peaks of heatmaps. Maps are (B, C, H, W); cells are (x,
y)."""

from fractions import Fraction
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


def _is_within_exact(radius: Tensor, width: Tensor, height: Tensor, p: int, q: int) -> Tensor:
    return q * (width - 2 * radius) * (height - 2 * radius) >= p * width * height


def _is_within_legacy(radius: Tensor, width: Tensor, height: Tensor, p: int, q: int) -> Tensor:
    return q * radius * (q * radius + 2 * p * (width + height)) <= 4 * p * (q - p) * width * height


# Each formula, and the inequality that it solves. With min_iou = p / q, that has no root and no
# fraction in it.
_FORMULAS = dict(exact=(exact_radius, _is_within_exact), legacy=(legacy_radius, _is_within_legacy))


class Radius:
    """The radius of an object's bump, in whole cells. `round_up` applies to the object's sides.

    Many whole sizes have a radius that is itself whole, or nearly so, and float32 would round it to
    either side. Not every device has float64. So the formula only proposes, and integers decide.
    """

    def __init__(
        self, formula: str = "legacy", min_iou: float = 0.7, round_up: bool = True
    ) -> None:
        if formula not in _FORMULAS:
            raise ValueError(f"expected a formula in {list(_FORMULAS)}, got {formula!r}")
        self.formula, self.min_iou, self.round_up = formula, min_iou, round_up
        self._ratio = Fraction(min_iou).limit_denominator(10_000).as_integer_ratio()

    def __call__(self, sizes: Tensor) -> Tensor:
        solve, is_within = _FORMULAS[self.formula]
        sizes = sizes.detach().clamp(min=0)
        width, height = (sizes.ceil().long() if self.round_up else sizes).unbind(-1)
        # The margin is beyond float32's error, so this is the radius or one more.
        proposed = (solve(width, height, self.min_iou) + 1 / 16).long()
        return torch.where(is_within(proposed, width, height, *self._ratio), proposed, proposed - 1)

    def largest(self, height: int, width: int) -> int:
        """Of any object on a map."""
        solve, _ = _FORMULAS[self.formula]
        return int(solve(width, height, self.min_iou) + 1e-9)  # a whole one may round down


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
