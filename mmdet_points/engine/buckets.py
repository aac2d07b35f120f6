"""The few shapes that a run's batches are padded to, so that each is worth a compilation."""

from collections import Counter

import numpy as np
from mmengine.dist import all_gather_object

Shape = tuple[int, int, int]  # batch size, height, width

MAX_WASTE = 1.5  # of the pixels that a batch needs
_UNCOMPILED_COST = 2.0  # in compiled steps
# At each of these steps, the list may grow to this length.
_PLANS = {8: 1, 64: 4, 512: 8}
MAX_SHAPES = max(_PLANS.values())


class ShapeBuckets:
    """Chooses from the shapes that the run has brought so far, greedily by the time saved."""

    def __init__(self, total_steps: int, payback_steps: int) -> None:
        self.total_steps, self.payback_steps = total_steps, payback_steps
        self.chosen: list[Shape] = []
        self.seen: Counter[Shape] = Counter()

    def fit(self, shape: Shape) -> Shape | None:
        """The bucket to pad a batch to, or None if it is to run uncompiled."""
        self.seen[shape] += 1
        if limit := _PLANS.get(self.seen.total()):
            self._plan(limit)
        costs = _costs(self.chosen, [shape])[:, 0]
        return self.chosen[costs.argmin()] if (costs < _UNCOMPILED_COST).any() else None

    def _plan(self, limit: int) -> None:
        # With the same buckets, processes wait for the compiler together and not in turn.
        seen: Counter[Shape] = sum(all_gather_object(self.seen), Counter())
        shapes, steps_left = list(seen), self.total_steps - self.seen.total()
        expected = np.array(list(seen.values())) / seen.total() * steps_left
        candidates = sorted({(a[0], a[1], b[2]) for a in shapes for b in shapes if a[0] == b[0]})
        costs = _costs(candidates, shapes)
        while len(self.chosen) < limit:
            present = _costs(self.chosen, shapes).min(0, initial=_UNCOMPILED_COST)
            savings = (present - costs).clip(min=0) @ expected
            if savings.max() <= self.payback_steps:
                return
            self.chosen.append(candidates[savings.argmax()])


class EveryShape:
    """Buckets for trials and benchmarks: each shape is its own, from the first step on."""

    def fit(self, shape: Shape) -> Shape:
        return shape


def _costs(buckets: list[Shape], shapes: list[Shape]) -> np.ndarray:
    """(buckets, shapes): the time of a step, against that of one compiled for its very shape."""
    outer, inner = np.reshape(buckets, (-1, 1, 3)), np.array(shapes)
    waste = outer.prod(2) / inner.prod(1)
    holds = (outer[..., 0] == inner[:, 0]) & (outer >= inner).all(2) & (waste <= MAX_WASTE)
    return np.where(holds, waste, _UNCOMPILED_COST)
