"""RepPoints' first-stage rule: one cell for each object, on the level that suits its size."""

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor

from ...geometry.boxes import box_centers, box_sizes, has_area
from .base import BatchedAssigner, Candidates
from .claims import cheapest_claims


@TASK_UTILS.register_module()
class CenterBinAssigner(BatchedAssigner):
    """An object claims a cell of the level whose stride is 2^floor(log2(sqrt(w h) / scale)).

    Of two claims on one cell the nearer wins, in units of the object's width and height, and then
    the earlier. The loser gets no other cell.

    Args:
        rule: "nearest" claims the location nearest to the centre, as the released code does.
            "bin" claims the cell that contains the centre, as the paper says.
    """

    def __init__(self, scale: float = 4, rule: str = "nearest") -> None:
        if rule not in ("nearest", "bin"):
            raise ValueError(f"expected the rule 'nearest' or 'bin', got {rule!r}")
        self.scale, self.rule = scale, rule

    def match(self, candidates: Candidates, objects: Tensor) -> Tensor:
        centers, sizes = box_centers(objects), box_sizes(objects).clamp(min=1e-6)  # (B, G, 2)
        levels = candidates.strides.log2().round()
        wanted = (sizes / self.scale).log2().mean(-1).floor().clamp(levels.min(), levels.max())
        is_open = (levels == wanted[..., None]) & candidates.usable[:, None]  # (B, G, P)

        locations, aims = candidates.locations, centers
        if self.rule == "bin":
            locations = (locations / candidates.strides[:, None]).floor()
            aims = (centers / wanted.exp2()[..., None]).floor()
        dx, dy = (locations[:, axis] - aims[..., axis, None] for axis in (0, 1))
        gap, cell = torch.where(is_open, dx * dx + dy * dy, torch.inf).min(-1)  # (B, G)

        distance = ((candidates.locations[cell] - centers) / sizes).norm(dim=-1)
        return cheapest_claims(cell, distance, has_area(objects) & gap.isfinite(), len(levels))
