import itertools
from types import SimpleNamespace
from unittest import mock

import pytest
from mmdet.datasets import AspectRatioBatchSampler
from mmengine.dataset import DefaultSampler

from mmdet_points.datasets.batches import FullBatchSampler


class Images(SimpleNamespace):
    """The first ones are portraits."""

    def __len__(self):
        return self.portraits + self.landscapes

    def get_data_info(self, index):
        return dict(width=3 if index < self.portraits else 5, height=4)


def sampler_of(images, rank=0, processes=1):
    with mock.patch("mmengine.dataset.sampler.get_dist_info", lambda: (rank, processes)):
        return DefaultSampler(images, seed=0)


def test_the_last_batch_is_filled_with_the_first_images():
    sampler = sampler_of(Images(portraits=4, landscapes=6))
    order = list(sampler)
    assert list(FullBatchSampler(sampler, 4)) == [order[:4], order[4:8], order[8:] + order[:2]]
    assert list(FullBatchSampler(sampler, 5)) == [order[:5], order[5:]]
    assert list(FullBatchSampler(sampler, 16)) == [order]


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("size", [1, 2, 4, 7])
def test_orientations_stay_apart_in_a_known_number_of_steps(size, processes):
    for portraits, landscapes in itertools.product(range(17), range(1, 17)):
        images, lengths = Images(portraits=portraits, landscapes=landscapes), set()
        for rank, epoch in itertools.product(range(processes), range(2)):
            sampler = sampler_of(images, rank, processes)
            sampler.set_epoch(epoch)
            ours = FullBatchSampler(sampler, size, by_orientation=True)
            batches, stock = list(ours), list(AspectRatioBatchSampler(sampler, size))
            lengths |= {len(ours), len(batches)}
            assert len(stock) <= len(batches) <= len(stock) + (portraits > 0)
            assert set(itertools.chain(*batches)) == set(sampler)
            groups = [[i for i in sampler if (i < portraits) == kind] for kind in (False, True)]
            complete = sum(len(group) // size for group in groups)
            assert batches[:complete] == stock[:complete]
            for batch in batches:
                (is_portrait,) = {index < portraits for index in batch}
                assert len(set(batch)) == len(batch) == min(size, len(groups[is_portrait]))
        assert len(lengths) == 1
