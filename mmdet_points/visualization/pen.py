from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..geometry.landmarks import Skeleton
from .shapes import BLACK, WHITE, draw_dots, draw_lines, draw_outline, tint
from .text import Color


@dataclass(frozen=True)
class PicturePen:
    """What a task draws one object with, on a picture that is `zoom` times its image."""

    picture: np.ndarray
    zoom: int
    color: Color
    skeleton: Skeleton | None
    camera: Tensor | None

    def lines(self, ends: Tensor, edged: bool = False) -> None:
        if edged:
            draw_lines(self.picture, ends * self.zoom, BLACK, 3)
        draw_lines(self.picture, ends * self.zoom, self.color)

    def outline(self, ring: Tensor, weight: int) -> None:
        draw_outline(self.picture, ring * self.zoom, self.color, weight)

    def tint(self, ring: Tensor) -> None:
        tint(self.picture, ring * self.zoom, self.color)

    def dots(self, points: Tensor, white: bool = False) -> None:
        draw_dots(self.picture, points * self.zoom, WHITE if white else self.color)
