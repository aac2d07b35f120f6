"""From an object's polygons, each (n, 2) as (x, y), to its extreme points and its contour."""

from collections.abc import Sequence

import cv2
import numpy as np
import shapely

_FLAT_SIDE = 0.02  # vertices this near to an extreme, as a share of the extent, form its side
_DENSITY = 10  # a contour is every tenth point of a denser one
_MIN_PART_AREA = 5
_OVERHANG = 0.5  # in pixels: tools round a box and its polygon differently

Outline = Sequence[np.ndarray]
"""An object's parts, each a ring of (n, 2) points. Without any, its shape is not known."""


def trace_mask(mask: np.ndarray) -> list[np.ndarray]:
    """The outer outlines of a uint8 mask, along the edges of its pixels."""
    x, y, width, height = cv2.boundingRect(mask)
    # OpenCV traces through pixel centres. At twice the size, halving and rounding up gives edges.
    doubled = mask[y : y + height, x : x + width].repeat(2, 0).repeat(2, 1)
    traced = (
        cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0] if width else ()
    )
    rings = [(ring[:, 0] + 1) // 2 + (x, y) for ring in traced]
    return [ring[(ring != _next(ring)).any(1)].astype(np.float64) for ring in rings]


def box_polygon(box: Sequence[float]) -> np.ndarray:
    x1, y1, x2, y2 = box
    return np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], np.float64)


def signed_area(ring: np.ndarray) -> float:
    """Negative for a ring that runs anticlockwise on the screen."""
    following = _next(ring)
    return float(ring[:, 0] @ following[:, 1] - following[:, 0] @ ring[:, 1]) / 2


def outline_bounds(outlines: Sequence[Outline]) -> np.ndarray:
    """(N, 4) boxes. That of an outline without parts is all zeros."""
    counts = np.array([sum(map(len, parts)) for parts in outlines], np.int64)
    boxes = np.zeros((len(outlines), 4), np.float32)
    if counts.any():
        points = np.concatenate([part for parts in outlines for part in parts])
        starts = (counts.cumsum() - counts)[counts > 0]
        boxes[counts > 0] = np.hstack(
            [f.reduceat(points, starts) for f in (np.minimum, np.maximum)]
        )
    return boxes


def cut_to(parts: Outline, box: np.ndarray) -> Outline:
    """What is left of an outline within a box. A part may fall into several, or into none."""
    left: list[np.ndarray] = []
    for part in parts:
        if (part >= box[:2] - _OVERHANG).all() and (part <= box[2:] + _OVERHANG).all():
            left.append(part)
        elif len(part) >= 3 and (box[:2] < box[2:]).all():
            # Polygons that people have drawn often cross themselves.
            region = shapely.make_valid(shapely.Polygon(part)) & shapely.box(*box)
            pieces = (piece for piece in shapely.get_parts(region) if piece.area)
            left += [shapely.get_coordinates(piece.exterior)[:-1] for piece in pieces]
    return left


def extreme_points(parts: Outline) -> np.ndarray:
    """(4, 2): top, left, bottom and right. On a flat side, the point is the side's middle."""
    extents = np.ptp(np.concatenate(parts), axis=0) + 1
    points = np.empty((4, 2))
    for point, (axis, sign) in zip(points, ((1, 1), (0, 1), (1, -1), (0, -1)), strict=True):
        ring = min(parts, key=lambda part: (sign * part[:, axis]).min())
        depth = sign * ring[:, axis]
        first = int(depth.argmin())
        ring, depth = _started_at(ring, first), _started_at(depth, first)
        beyond = np.flatnonzero(depth - depth[0] > _FLAT_SIDE * extents[axis])
        side = np.concatenate([ring[: beyond[0]], ring[beyond[-1] + 1 :]]) if len(beyond) else ring
        along = side[:, 1 - axis]
        point[axis], point[1 - axis] = ring[0, axis], (along.min() + along.max()) // 2
    return points


def contour(parts: Outline, box: Sequence[float], count: int, traced: bool) -> np.ndarray:
    """(count, 2): points around the largest part, anticlockwise on the screen from the top middle.

    A `traced` outline is a staircase, whose many equal edges would defeat the rounding and the
    choice of long edges in `_densified`; it is sampled by arc length exactly.
    """
    usable = [
        p for p in parts if np.ptp(p, axis=0).min() >= 1 and abs(signed_area(p)) > _MIN_PART_AREA
    ]
    rings = [
        _evenly_spaced(part, count) if traced else _densified(part, count * _DENSITY)[::_DENSITY]
        for part in usable or [box_polygon(box)]
    ]
    ring = max(rings, key=lambda ring: abs(signed_area(ring)))
    if signed_area(ring) > 0:
        ring = ring[::-1]
    low, high = ring.min(0), ring.max(0)
    top_middle = ((low[0] + high[0]) / 2, low[1])
    return _started_at(ring, int(np.square(ring - top_middle).sum(1).argmin()))


def _densified(ring: np.ndarray, count: int) -> np.ndarray:
    """Each edge gets points in proportion to its length; the longest absorb the rounding."""
    edges = _next(ring) - ring
    lengths = np.hypot(*edges.T)
    longest_first = lengths.argsort(kind="stable")[::-1]
    if len(ring) > count:
        return ring[np.sort(longest_first[:count])]
    shares = np.maximum(np.round(count * lengths / lengths.sum()), 1).astype(int)
    excess = shares.sum() - count
    if excess < 0:
        shares[longest_first[0]] -= excess
    else:
        spare = shares[longest_first] - 1
        shares[longest_first] -= (excess - (spare.cumsum() - spare)).clip(0, spare)
    edge = np.arange(len(ring)).repeat(shares)
    place = np.arange(count) - (shares.cumsum() - shares)[edge]
    return ring[edge] + edges[edge] * (place / shares[edge])[:, None]


def _evenly_spaced(ring: np.ndarray, count: int) -> np.ndarray:
    closed = np.concatenate([ring, ring[:1]])
    walked = np.concatenate([[0], np.hypot(*np.diff(closed, axis=0).T).cumsum()])
    stops = np.arange(count) * (walked[-1] / count)
    return np.column_stack([np.interp(stops, walked, values) for values in closed.T])


def _started_at(ring: np.ndarray, index: int) -> np.ndarray:
    return np.concatenate([ring[index:], ring[:index]])  # np.roll takes five times as long


def _next(ring: np.ndarray) -> np.ndarray:
    return _started_at(ring, 1)
