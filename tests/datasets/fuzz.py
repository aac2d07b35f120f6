"""Damages sound files at random. A reader must then give sound labels, or a `UserError`.

python -m tests.datasets.fuzz SECONDS    # for longer than the tests do
"""

import copy
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from mmdet_points.datasets.coco_json import read_coco
from mmdet_points.datasets.kitti import read_split
from mmdet_points.datasets.landmarks import landmarks_of
from mmdet_points.errors import UserError

_OBJECT = dict(id=1, image_id=1, category_id=1, bbox=[2, 3, 4, 5], area=20, iscrowd=0)
COCO = dict(
    images=[dict(id=i, file_name=f"{i}.jpg", width=12, height=10) for i in (1, 2)],
    categories=[
        dict(id=1, name="a", supercategory="b", keypoints=["left", "right"], skeleton=[[1, 2]]),
        dict(id=2, name="b"),
    ],
    annotations=[
        dict(_OBJECT, segmentation=[[2, 3, 6, 3, 6, 8]], keypoints=[2, 3, 2, 0, 0, 0]),
        dict(_OBJECT, segmentation=dict(size=[10, 12], counts=[23, 5, 92])),
        dict(_OBJECT, segmentation=dict(size=[10, 12], counts="g05l2"), bbox=[]),
    ]
    * 4,
)
KITTI = {
    "ImageSets/val.txt": b"0\n1\n",
    **{
        f"label_2/{i}.txt": b"Car 0 0 1.8 38 81 42 103 1.6 1.8 3.6 -16 2.3 58 1.5\n" * 2
        for i in "01"
    },
    **{f"calib/{i}.txt": b"P1: 0\nP2: 7 0 6 4 0 7 1 0 0 0 1 0\n" for i in "01"},
}
JUNK = [None, True, "", "x", "1", "\0", "\ud800", [], {}, [[]], [None] * 4, [[1] * 6], 0, -1, 0.5]
JUNK += [1e5, 1e30, 10**400, float("inf"), float("nan"), "o" * 500, [10**9] * 2, dict(image_id=1)]
TOKENS = [
    b"",
    b" ",
    b"\n",
    b"\r",
    b"\0",
    b"-",
    b"e999",
    b"nan",
    b"\xff",
    b",",
    b'"',
    b"[",
    b"}",
    b"/",
]


def damaged_bytes(content, rng):
    start = rng.randrange(len(content) + 1)
    end = start + rng.choice([0, 1, 3, 20, len(content)])
    return content[:start] + rng.choice([*TOKENS, rng.randbytes(2)]) + content[end:]


def damage_node(node, rng):
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85:
        damage_node(node[key], rng)
    elif rng.random() < 0.2:
        del node[key]
    else:
        node[key] = copy.deepcopy(rng.choice(JUNK))


def fuzz_once(kind, rng, folder):
    if kind == "coco":
        content = json.loads(json.dumps(COCO))
        for _ in range(rng.randint(1, 3)):
            damage_node(content, rng)
        text = json.dumps(content).encode()
        files = {"a.json": damaged_bytes(text, rng) if rng.random() < 0.2 else text}
    else:
        name = rng.choice(list(KITTI))
        files = KITTI | {name: damaged_bytes(KITTI[name], rng)}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text)
    try:
        if kind == "coco":
            found = read_coco(folder / "a.json", rng.random() < 0.7, rng.random() < 0.7)
            assert (found.xywh[:, 2:] > 0).all() and (found.areas > 0).all()
            assert all(
                np.isfinite(v).all() for v in landmarks_of(found, ["bbox", "segm"], 9).values()
            )
        else:
            found = read_split(folder / "ImageSets/val.txt")
    except UserError:
        return "refused"
    assert np.isfinite(found.xywh).all() and found.summary() and found.detection_limit() == 100
    assert sum(map(len, found.objects_by_image())) == len(found.labels_for(found.classes))
    return "read"


if __name__ == "__main__":
    outcomes, slowest, end = Counter(), 0, time.monotonic() + float(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        while (start := time.monotonic()) < end:
            seed = outcomes.total()
            kind = ("coco", "kitti")[seed % 2]
            try:
                outcomes[kind, fuzz_once(kind, random.Random(seed), Path(scratch))] += 1
            except Exception as error:
                outcomes[kind, repr(error)[:80]] += 1
                if outcomes[kind, repr(error)[:80]] == 1:
                    print(f"seed {seed}: {error!r:.200}", flush=True)
            slowest = max(slowest, time.monotonic() - start)
    print(dict(outcomes), f"slowest: {slowest:.2f} s")
    sys.exit(any(outcome not in ("read", "refused") for _, outcome in outcomes))
