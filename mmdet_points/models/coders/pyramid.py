"""Picks the (cell, class) pairs of a pyramid that are worth decoding."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...ops.backend import may_read
from ..grid import Grid, top_by_level


class Chosen(NamedTuple):
    """N of each image, best first, flattened over the batch."""

    rows: Tensor
    labels: Tensor
    scores: Tensor


def best_pairs_by_level(logits: Tensor, grid: Grid, test_cfg: Any) -> Chosen:
    """Of (B * P, C) logits, the best `nms_pre` pairs on each level of each image."""
    sizes = [size * logits.shape[1] for size in grid.level_sizes]
    return _best(
        logits, top_by_level(logits.view(-1, sum(sizes)), sizes, test_cfg.nms_pre), grid, test_cfg
    )


def best_cells_by_level(logits: Tensor, grid: Grid, test_cfg: Any) -> Chosen:
    """The same, but `nms_pre` limits the cells, by their best class; their others compete too."""
    bests, classes = logits.amax(1).view(-1, len(grid.cells)), logits.shape[1]
    cells = top_by_level(bests, grid.level_sizes, test_cfg.nms_pre)
    pairs = cells[..., None] * classes + torch.arange(classes, device=cells.device)
    return _best(logits, pairs.flatten(1), grid, test_cfg)


def _best(logits: Tensor, pairs: Tensor, grid: Grid, test_cfg: Any) -> Chosen:
    cells, classes = len(grid.cells), logits.shape[1]
    scores = logits.view(-1, cells * classes).gather(1, pairs).float().sigmoid()
    count = min(scores.shape[1], test_cfg.nms_pre * len(grid.level_sizes))
    if may_read(scores):  # the rest would be decoded only to fail the threshold
        passing = int((scores > test_cfg.score_thr).sum(1).max())
        count = min(count, max(passing, test_cfg.max_per_img))
    scores, order = scores.topk(count)
    pairs, images = pairs.gather(1, order), torch.arange(pairs.shape[0], device=pairs.device)
    rows = pairs // classes + cells * images[:, None]
    return Chosen(rows.flatten(), (pairs % classes).flatten(), scores.flatten())
