"""A GPU's way from images to proposals: on folded weights, and replayed as a CUDA graph."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from ...stack.cuda_graphs import GraphCache
from ...stack.fast_paths import (
    FastPath,
    Results,
    Unusable,
    Yardstick,
    fingerprint,
    nudged,
    relative_gap,
)
from ..detections import CHECKED_PROPOSALS, best, has_twin
from .folding import FoldedWeights

Proposing = Callable[[Tensor], Results]

HEATMAP = "heatmap of "  # starts the names of results that are no fields of the proposals
SIGHTINGS = 8  # a capture runs the network several times, so a shape must seem to be staying
_FEATURES = "features"
_HALF_PRECISION_SLACK = 4


def _gaps(actual: Results, expected: Results) -> dict[str, float]:
    actual, expected = (
        {name: values.float() for name, values in found.items() if not name.startswith(HEATMAP)}
        for found in (actual, expected)
    )
    gaps = {}
    if _FEATURES in expected:
        gaps[_FEATURES] = relative_gap(actual.pop(_FEATURES), expected.pop(_FEATURES))
    ours, theirs = (best(found, CHECKED_PROPOSALS) for found in (actual, expected))
    is_lost = ~has_twin(theirs, actual, _HALF_PRECISION_SLACK) & (theirs["scores"] > 0)
    return gaps | {
        "best scores": float((ours["scores"] - theirs["scores"]).abs().mean()),
        "best proposals": float(is_lost.float().mean()),
    }


# Scores that nearly tie may swap, and so bring other proposals among the best.
PROPOSALS = Yardstick(_gaps, {_FEATURES: 0.02, "best scores": 0.01, "best proposals": 0.2})


class Folding(FastPath):
    def __init__(self) -> None:
        super().__init__("folding the weights for prediction", PROPOSALS)
        self.weights: FoldedWeights | None = None

    def clear(self) -> None:
        self.weights = None

    def prepare(self, model: Any, plain: Proposing, images: Tensor) -> None:
        """Features are compared too: on an empty scene, wrong weights would find nothing either."""

        def results(images: Tensor) -> Results:
            maps = tree_flatten(model.extract_feat(images))[0]
            return plain(images) | {_FEATURES: torch.cat([values.flatten() for values in maps])}

        weights = FoldedWeights.for_network(lambda: plain(images))
        with model.autocast():
            expected, noisy = results(images), results(nudged(images, model.compute_dtype))
            with weights:
                self.require_agreement(results(images), expected, noisy)
        self.weights = weights

    def run(self, plain: Proposing, images: Tensor) -> Results:
        if self.weights is None:
            return plain(images)
        with self.weights:
            return plain(images)


class FastPrediction:
    """Any number of threads may share it. They take turns."""

    def __init__(self) -> None:
        self.folding = Folding()
        self.graphs = GraphCache("replaying predictions", PROPOSALS, SIGHTINGS)
        self.model_may_have_changed = True
        self.most_images: int | None = None  # in a batch, once a larger one has not fitted
        self._made_for: tuple[list[Hashable], torch.dtype | None] = [], None

    def clear(self) -> None:
        self.graphs.clear()
        self.folding.clear()

    def __call__(self, model: Any, plain: Proposing, images: Tensor, settings: Hashable) -> Results:
        """`plain(images)`, which runs that `PointDetector` with those settings."""

        def folded(images: Tensor) -> Results:
            return self.folding.run(plain, images)

        # What is kept must serve callers in inference mode and outside it alike.
        with self.graphs.turn(images.device), torch.inference_mode(False), torch.no_grad():
            self._follow(model, model.compute_dtype)
            if self.folding.weights is None:
                self.folding.attempt(lambda: self.folding.prepare(model, plain, images[:1]))
            found = self.graphs.replay(folded, (images,), settings)
            return found or self._eagerly(plain, images)

    def _eagerly(self, plain: Proposing, images: Tensor) -> Results:
        try:
            return self.folding.run(plain, images)
        except Unusable as error:
            self.graphs.clear()  # they read the folded weights
            self.folding.give_up(str(error))
            return plain(images)

    def _follow(self, model: Any, dtype: torch.dtype) -> None:
        is_due = self.model_may_have_changed or dtype != self._made_for[1]
        self.model_may_have_changed = False
        if is_due and (now := (fingerprint(model), dtype)) != self._made_for:
            self._made_for = now
            self.clear()
        if self.folding.weights is not None:
            self.folding.weights.refresh(always=is_due)
