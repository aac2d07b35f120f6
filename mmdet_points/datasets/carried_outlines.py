"""The outlines of an image's objects, on their way through a pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..geometry.affine import mapped
from ..geometry.outlines import Outline, box_polygon, cut_to


@dataclass(frozen=True)
class CarriedOutlines:
    """Most pipelines never turn an image, so only matrices are updated until points are needed."""

    parts: Sequence[Outline]
    matrices: np.ndarray  # (N, 3, 3), from `parts` to the present image
    is_known: np.ndarray  # (N,): where not, a box stands in for the outline once it has been turned

    @classmethod
    def of(cls, outlines: Sequence[Outline]) -> "CarriedOutlines":
        is_known = np.array([len(parts) > 0 for parts in outlines], bool)
        return cls(outlines, np.eye(3)[None].repeat(len(outlines), 0), is_known)

    @classmethod
    def cat(cls, groups: Sequence["CarriedOutlines"]) -> "CarriedOutlines":
        return cls(
            [parts for group in groups for parts in group.parts],
            np.concatenate([group.matrices for group in groups]),
            np.concatenate([group.is_known for group in groups]),
        )

    def select(self, rows: list[int]) -> "CarriedOutlines":
        parts = [self.parts[row] for row in rows]
        return CarriedOutlines(parts, self.matrices[rows], self.is_known[rows])

    def moved(self, matrix: np.ndarray) -> "CarriedOutlines":
        return CarriedOutlines(self.parts, matrix @ self.matrices, self.is_known)

    def placed(self) -> list[Outline]:
        """In pixels of the present image."""
        return [
            [mapped(part, matrix) for part in parts]
            for parts, matrix in zip(self.parts, self.matrices, strict=True)
        ]

    def within(self, boxes: np.ndarray) -> "CarriedOutlines":
        """What is left of each in its box. Every crop has clipped the box, so it is what shows."""
        parts = [
            cut_to(parts if parts or is_known else [box_polygon(box)], box)
            for parts, is_known, box in zip(self.placed(), self.is_known, boxes, strict=True)
        ]
        return replace(self.of(parts), is_known=self.is_known)
