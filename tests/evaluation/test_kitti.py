import tarfile

import numpy as np
import pytest

from mmdet_points.datasets.kitti import Objects, read_objects
from mmdet_points.evaluation.kitti_scoring import curves
from tests.helpers import real_data

CURVES = {
    "bbox": "detection_AP",
    "aos": "orientation_AOS",
    "bev": "detection_BEV_AP",
    "3d": "detection_3D_AP",
}


def test_the_published_curves_of_3769_frames(tmp_path):
    root = real_data("kitti-eval")
    with tarfile.open(root / "val.tar.xz") as archive:
        archive.extractall(tmp_path)
    names = [f"{name}.txt" for name in (tmp_path / "val.txt").read_text().split()]
    labels, found = (
        read_objects(tmp_path / part / name for name in names)
        for part in ("label_2", "results/data")
    )
    rows = [row for row in curves(labels, found, ["Car"], True) if row.protocol == "strict"]
    assert [row.kind for row in rows] == list(CURVES)
    for row in rows:
        expected = 100 * np.loadtxt(root / "expected" / f"car_{CURVES[row.kind]}.txt")[:, 1:]
        assert pytest.approx(expected, abs=1e-4) == 100 * row.precisions.T, row.kind
        assert row.ap(40) == pytest.approx(expected[1:].mean(0), abs=0.01), row.kind
        assert row.ap(11) == pytest.approx(expected[::4].mean(0), abs=0.01), row.kind


def cars(count, shift=0.0):
    """One in each frame, with distinct scores. A shift moves it along its length of 4 m."""
    numbers = np.tile([0, 0, 0.3, 10, 10, 90, 60, 1.5, 1.6, 4, shift, 1, 20, 0, 0], (count, 1))
    numbers[:, -1] = np.linspace(0.9, 0.1, count)
    return Objects.of(range(count), ["Car"] * count, numbers)


@pytest.mark.parametrize(
    ("found", "labelled", "r11", "r40"),
    [
        (1, 1, 9.0909, 0),
        (40, 40, 90.9091, 97.5),
        (41, 41, 100, 100),
        (50, 100, 54.5455, 50),
        (0, 5, 0, 0),
    ],
)
def test_worked_numbers(found, labelled, r11, r40):
    for row in curves(cars(labelled), cars(found), ["Car"], True):
        assert [*row.ap(11), *row.ap(40)] == pytest.approx([r11] * 3 + [r40] * 3, abs=1e-4)


def test_the_protocols_differ_only_in_space():
    rows = curves(cars(41), cars(41, shift=1.0), ["Car"], True)  # IoU 0.6
    assert {(row.kind, row.min_iou) for row in rows if not row.ap(40).any()} == {
        ("bev", 0.7),
        ("3d", 0.7),
    }


def naive_precisions(labels, found, height=25):
    """The benchmark's loops, for pedestrians of moderate difficulty in 2D."""

    def shared(a, b):
        return (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0).prod()

    def iou(a, b):
        return shared(a, b) / (shared(a, a) + shared(b, b) - shared(a, b))

    small = found.boxes[:, 3] - found.boxes[:, 1] < height
    valid = (labels.types == "Pedestrian") & (labels.boxes[:, 3] - labels.boxes[:, 1] > height)
    valid &= labels.occlusions <= 1

    def match(threshold):
        free = [d for d in range(len(small)) if small[d] or found.types[d] == "Pedestrian"]
        free, true = [d for d in free if found.scores[d] >= (threshold or 0)], []
        for g in np.flatnonzero(np.isin(labels.types, ["Pedestrian", "Person_sitting"])):
            ious = {
                d: iou(labels.boxes[g], found.boxes[d])
                for d in free
                if found.frames[d] == labels.frames[g]
            }
            liking = {
                d: (-1 if small[d] else v) if threshold else found.scores[d]
                for d, v in ious.items()
                if v > 0.5
            }
            if liking:
                free.remove(best := max(liking, key=liking.get))
                true += [found.scores[best]] * int(valid[g] and not small[best])
        regions = labels.select(labels.types == "DontCare")
        return true, sum(
            not small[d]
            and all(
                shared(box, found.boxes[d]) / shared(*found.boxes[[d, d]]) <= 0.5
                for box in regions.boxes[regions.frames == found.frames[d]]
            )
            for d in free
        )

    assert valid.sum() <= 40  # so that every score is a threshold
    counts = [match(score) for score in sorted(match(None)[0], reverse=True)]
    precisions = [len(true) / max(len(true) + false, 1) for true, false in counts]
    return [max(precisions[slot:], default=0) for slot in range(41)]


@pytest.mark.parametrize("seed", range(8))
def test_crowded_frames_match_as_in_a_loop(seed):
    rng = np.random.default_rng(seed)

    def crowd(count, types):
        numbers = np.ones((count, 15))
        numbers[:, 0], numbers[:, 1], numbers[:, 14] = (
            0,
            rng.integers(3, size=count),
            rng.integers(1, 20, count),
        )
        numbers[:, 3:5] = rng.integers(18, size=(count, 2))
        numbers[:, 5:7] = numbers[:, 3:5] + rng.integers(22, 36, (count, 2))
        return Objects.of(
            np.sort(rng.integers(6, size=count)), rng.choice(types, count).tolist(), numbers
        )

    labels = crowd(45, ["Pedestrian"] * 12 + ["Person_sitting", "DontCare", "Car"])
    found = crowd(70, ["Pedestrian"] * 4 + ["Car"])
    (row,) = curves(labels, found, ["Pedestrian"], False)
    assert row.precisions[1].tolist() == pytest.approx(naive_precisions(labels, found))
    assert row.ap(40)[1] > 0
