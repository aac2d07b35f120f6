"""Settles which of the objects that claim a cell gets it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import BACKGROUND


def cheapest_claims(cells: Tensor, costs: Tensor, is_claim: Tensor, cell_count: int) -> Tensor:
    """Of (B, N) claims, each cell's cheapest, and among equals the earliest: (B, cell_count).

    A cell that nothing claims gets `BACKGROUND`.
    """
    # Ranking the claims once leaves one integer to compare on each cell. It is an int32, since
    # Apple's GPUs cannot scatter the minimum of int64.
    by_rank, unclaimed = costs.argsort(dim=1, stable=True), costs.shape[1]
    ranks = torch.arange(unclaimed, dtype=torch.int32, device=cells.device)
    ranks = torch.where(is_claim.gather(1, by_rank), ranks, unclaimed)
    best = ranks.new_full((len(cells), cell_count), unclaimed)
    best = best.scatter_reduce(1, cells.gather(1, by_rank), ranks, "amin")
    return F.pad(by_rank, (0, 1), value=BACKGROUND).gather(1, best.long())
