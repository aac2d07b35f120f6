"""KITTI's object benchmark: 2D AP, orientation similarity, bird's-eye AP and 3D AP.

The benchmark matches each frame's labels one by one, at each of up to 41 score thresholds. Frames
and thresholds are independent, so here one step takes the n-th label of every frame, at all of
them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
import torch

from ..datasets.kitti import DONT_CARE, Objects
from ..geometry.cameras import cuboid_corners

DIFFICULTIES = dict(easy=(40, 0, 0.15), moderate=(25, 1, 0.3), hard=(25, 2, 0.5))
"""The height in pixels that a label must exceed, and the greatest occlusion and truncation."""

_NEIGHBOURS = dict(Car="Van", Pedestrian="Person_sitting")  # finding one is no mistake
_SLOTS = 41


class Curve(NamedTuple):
    """One row of the benchmark, at an IoU that a match must exceed."""

    name: str  # of the class
    kind: str  # "bbox", "aos", "bev" or "3d"
    min_iou: float
    protocol: str  # "strict", the benchmark's, or "loose", that of Objects as Points
    precisions: np.ndarray  # (3 difficulties, 41 recalls)

    def ap(self, points: int) -> np.ndarray:
        """In percent, for each difficulty, at 11 or 40 points of recall."""
        return 100 * {11: self.precisions[:, ::4], 40: self.precisions[:, 1:]}[points].mean(1)


class _Pairs(NamedTuple):
    labels: np.ndarray  # rising
    detections: np.ndarray
    overlaps: np.ndarray

    def where(self, kept: np.ndarray) -> "_Pairs":
        return _Pairs(*(column[kept] for column in self))


def curves(labels: Objects, found: Objects, classes: Sequence[str], with_3d: bool) -> list[Curve]:
    """A class that is not KITTI's takes the overlaps of its pedestrians."""
    results = []
    pairs, coverage = _image_overlaps(labels, found)
    pairs_3d = _space_overlaps(labels, found) if with_3d else {}
    for name in classes:
        strict, loose = (0.7, 0.5) if name == "Car" else (0.5, 0.25)
        precisions, similarities = _curves(labels, found, name, pairs, strict, coverage > strict)
        results.append(Curve(name, "bbox", strict, "strict", precisions))
        if with_3d:
            results.append(Curve(name, "aos", strict, "strict", similarities))
        for kind, overlapping in pairs_3d.items():
            for protocol, iou in dict(strict=strict, loose=loose).items():
                precisions, _ = _curves(labels, found, name, overlapping, iou, np.False_)
                results.append(Curve(name, kind, iou, protocol, precisions))
    return results


def _same_frame(labels: Objects, found: Objects) -> tuple[np.ndarray, np.ndarray]:
    starts, ends = (np.searchsorted(found.frames, labels.frames, s) for s in ("left", "right"))
    rows = np.repeat(np.arange(len(starts)), ends - starts)
    return rows, starts[rows] + _places_in_runs(rows)


def _places_in_runs(rising: np.ndarray) -> np.ndarray:
    return np.arange(len(rising)) - np.searchsorted(rising, rising)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.maximum(whole, 1e-12)


def _image_overlaps(labels: Objects, found: Objects) -> tuple[_Pairs, np.ndarray]:
    """Also the greatest share of each detection that lies in one DontCare region."""
    rows, columns = _same_frame(labels, found)
    first, second = labels.boxes[rows], found.boxes[columns]
    sides = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    shared = sides.clip(min=0).prod(1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second)]
    coverage, is_region = np.zeros(len(found.boxes)), (labels.types == DONT_CARE)[rows]
    np.maximum.at(coverage, columns[is_region], _ratio(shared, areas[1])[is_region])
    return _Pairs(rows, columns, _ratio(shared, sum(areas) - shared)).where(shared > 0), coverage


def _space_overlaps(labels: Objects, found: Objects) -> dict[str, _Pairs]:
    rows, columns = _same_frame(labels, found)
    first, second = labels.cuboids[rows], found.cuboids[columns]
    reach = (np.hypot(*first[:, 1:3].T) + np.hypot(*second[:, 1:3].T)) / 2
    is_near = np.hypot(*(first - second)[:, [3, 5]].T) < reach
    is_near &= (first[:, :3] > 0).all(1) & (second[:, :3] > 0).all(1)
    rows, columns, first, second = (values[is_near] for values in (rows, columns, first, second))
    footprints = [
        shapely.polygons(cuboid_corners(torch.from_numpy(cuboids))[:, :4, ::2].numpy())
        for cuboids in (first, second)
    ]
    area = shapely.area(shapely.intersection(*footprints))
    tops = np.maximum(first[:, 4] - first[:, 0], second[:, 4] - second[:, 0])
    volume = area * (np.minimum(first[:, 4], second[:, 4]) - tops).clip(min=0)
    areas, volumes = (first[:, i:3].prod(1) + second[:, i:3].prod(1) for i in (1, 0))
    ious = {"bev": _ratio(area, areas - area), "3d": _ratio(volume, volumes - volume)}
    return {kind: _Pairs(rows, columns, iou) for kind, iou in ious.items()}


def _curves(
    labels: Objects,
    found: Objects,
    name: str,
    pairs: _Pairs,
    min_iou: float,
    is_excused: np.ndarray | np.bool_,
) -> np.ndarray:
    """(2, 3, 41): precision and orientation similarity. An excused detection is never false."""
    results = np.zeros((2, len(DIFFICULTIES), _SLOTS))
    is_class, is_called = labels.types == name, found.types == name
    takes_part = is_class | (labels.types == _NEIGHBOURS.get(name))
    pairs = pairs.where((pairs.overlaps > min_iou) & takes_part[pairs.labels])
    for level, (height, occlusion, truncation) in enumerate(DIFFICULTIES.values()):
        is_valid = is_class & (labels.boxes[:, 3] - labels.boxes[:, 1] > height)
        is_valid &= (labels.occlusions <= occlusion) & (labels.truncations <= truncation)
        is_small = np.abs(found.boxes[:, 3] - found.boxes[:, 1]) < height
        eligible = pairs.where((is_small | is_called)[pairs.detections])
        scores, is_normal = found.scores[eligible.detections], ~is_small[eligible.detections]
        counts = is_valid[eligible.labels] & is_normal

        (matched,) = _match(eligible, labels.frames, scores, np.ones((1, len(scores)), bool))
        thresholds = _thresholds(scores[matched & counts], int(is_valid.sum()))
        preference = np.where(is_normal, eligible.overlaps, -1)
        matched = _match(eligible, labels.frames, preference, scores >= thresholds[:, None])

        may_be_false = is_called & ~is_small & ~is_excused
        passing = np.searchsorted(np.sort(-found.scores[may_be_false]), -thresholds, "right")
        false = passing - (matched & may_be_false[eligible.detections]).sum(1)
        true = matched & counts
        turn = labels.alphas[eligible.labels] - found.alphas[eligible.detections]
        gains = np.stack([true.sum(1), true @ ((1 + np.cos(turn)) / 2)])
        results[:, level, : len(thresholds)] = _ratio(gains, true.sum(1) + false)
    return np.maximum.accumulate(results[..., ::-1], -1)[..., ::-1]


def _match(
    pairs: _Pairs, frames: np.ndarray, preference: np.ndarray, is_open: np.ndarray
) -> np.ndarray:
    """(T, pairs): each label in turn takes the free detection it prefers, the first of equals."""
    matched = np.zeros_like(is_open)
    detections = np.unique(pairs.detections, return_inverse=True)[1]
    is_taken = np.zeros((len(is_open), len(detections)), bool)
    for step in _steps(pairs, frames, preference):
        own = pairs.labels[step]
        is_free = is_open[:, step] & ~is_taken[:, detections[step]]
        free_before = is_free.cumsum(1) - is_free
        is_first = is_free & (free_before == free_before[:, np.searchsorted(own, own)])
        matched[:, step] = is_first
        threshold, pair = is_first.nonzero()
        is_taken[threshold, detections[step[pair]]] = True
    return matched


def _steps(pairs: _Pairs, frames: np.ndarray, preference: np.ndarray) -> Iterator[np.ndarray]:
    """The pairs of each frame's first label, then of its second, ..., by label and preference."""
    order = np.lexsort((-preference, pairs.labels))
    labels, owners = np.unique(pairs.labels[order], return_inverse=True)
    turns = _places_in_runs(frames[labels])[owners]
    return (order[turns == turn] for turn in np.unique(turns))


def _thresholds(scores: np.ndarray, objects: int) -> np.ndarray:
    """Of the true positives' scores, those nearest to recalls of 0, 1/40, 2/40 and so on."""
    chosen, recall = [], 0.0
    for count, score in enumerate(np.sort(scores)[::-1].tolist(), 1):
        if count == len(scores) or (count + 1) / objects - recall >= recall - count / objects:
            chosen.append(score)
            recall += 1 / (_SLOTS - 1)
    return np.array(chosen)
