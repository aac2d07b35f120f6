import numpy as np
import pytest

from mmdet_points.geometry.landmarks import flip_pairs_by_name, mirror_order
from mmdet_points.geometry.masks import outlines_of, parse_mask
from mmdet_points.geometry.outlines import box_polygon, contour, extreme_points, signed_area

BOX = (0, 0, 100, 80)
RECTANGLE = box_polygon(BOX)


@pytest.mark.parametrize("start", range(4))
@pytest.mark.parametrize("direction", [1, -1])
def test_the_worked_rectangle_from_any_vertex(start, direction):
    parts = [np.roll(RECTANGLE[::direction], start, 0)]
    assert extreme_points(parts).tolist() == [[50, 0], [0, 40], [50, 80], [100, 40]]
    for traced in (False, True):
        points = contour(parts, BOX, 36, traced)[[0, 1, 5, 13, 18, 35]]
        np.testing.assert_allclose(
            points, [[50, 0], [40, 0], [0, 0], [0, 80], [50, 80], [60, 0]], atol=1e-9
        )


def test_extremes_span_all_parts_and_the_contour_takes_the_largest():
    parts = [box_polygon((200, 10, 210, 21)), RECTANGLE]
    assert extreme_points(parts)[3].tolist() == [210, 15]
    assert contour(parts, (0, 0, 210, 80), 36, False).max(0).tolist() == [100, 80]


def test_a_mask_of_crumbs_becomes_its_box():
    crumbs = [box_polygon((0, 0, 2, 2)), box_polygon((5, 5, 90, 5.5))]
    assert (contour(crumbs, BOX, 36, False) == contour([RECTANGLE], BOX, 36, False)).all()


def test_run_lengths_give_points_on_pixel_edges():
    # Columns 1 to 3 of rows 2 and 3, in an image 5 high and 6 wide.
    mask = parse_mask(dict(size=[5, 6], counts=[7, 2, 3, 2, 3, 2, 11]))
    assert extreme_points(outlines_of(mask)).tolist() == [[2, 2], [1, 3], [2, 4], [4, 3]]
    assert abs(signed_area(*outlines_of(mask))) == 6
    assert outlines_of(parse_mask(dict(size=[5, 6], counts=[30]))) == []


@pytest.mark.parametrize("vertices", [3, 50, 300, 1000])
@pytest.mark.parametrize("count", [18, 36, 72])
def test_any_polygon_gives_points_on_it_in_order(vertices, count):
    rng = np.random.default_rng(vertices)
    angles = (np.arange(vertices) + rng.uniform(0, 0.9, vertices)) * (2 * np.pi / vertices)
    ring = 100 * np.column_stack([np.cos(angles), np.sin(angles)])
    points = contour([ring], (-100, -100, 100, 100), count, False)
    assert points.shape == (count, 2) and len(np.unique(points, axis=0)) == count
    assert 0.9 < -signed_area(points) / signed_area(ring) <= 1 + 1e-9


@pytest.mark.parametrize(
    ("joints", "order"),
    [
        (["snout", "left_ear", "right_ear", "tail"], [0, 2, 1, 3]),
        (["R_Paw", "tail", "L_Paw", "earLeft", "earRight"], [2, 1, 0, 4, 3]),
        (["left_ear", "right_ear", "lhip", "rhip", "FL_paw", "FR_paw"], [1, 0, 3, 2, 5, 4]),
        (["p1", "p2"], None),
        (["left_ear", "right_ear", "left_paw"], None),
    ],
)
def test_flip_pairs_come_from_names(joints, order):
    skeleton = dict(joints=joints, flip_pairs=flip_pairs_by_name(joints))
    assert mirror_order("keypoints", len(joints), skeleton) == order
