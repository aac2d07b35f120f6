import random

import pytest

from mmdet_points.engine.buckets import MAX_SHAPES, MAX_WASTE, ShapeBuckets


@pytest.mark.parametrize(("short_sides", "share"), [((800, 800), 0.97), ((480, 960), 0.8)])
def test_most_steps_of_a_coco_run_are_compiled(short_sides, share):
    rng, buckets = random.Random(0), ShapeBuckets(total_steps=90_000, payback_steps=3000)
    compiled = 0
    for _ in range(5000):
        short = rng.randint(*short_sides)
        long = min(short * rng.choice([1, 1.2, 1.33, 1.33, 1.33, 1.5, 1.5, 1.7]), 1333)
        sides = [-(-int(side) // 32) * 32 for side in (short, long)]
        shape = (2, *sides) if rng.random() < 0.75 else (2, *sides[::-1])
        if bucket := buckets.fit(shape):
            assert all(padded >= needed for padded, needed in zip(bucket, shape, strict=True))
            assert bucket[1] * bucket[2] <= MAX_WASTE * sides[0] * sides[1]
            compiled += 1
    assert compiled > share * 5000 and len(buckets.chosen) <= MAX_SHAPES


def test_the_last_short_batch_of_each_epoch_is_not_compiled():
    buckets = ShapeBuckets(total_steps=10_000, payback_steps=3000)
    for step in range(1, 1000):
        buckets.fit((8 if step % 28 else 2, 480, 640))
    assert buckets.chosen == [(8, 480, 640)]
