import copy
import multiprocessing
import pickle
import shutil
import sys
from operator import itemgetter
from pathlib import Path

import cv2
import numpy as np
import pytest
from torch.utils.data import DataLoader

from mmdet_points.datasets import PointCocoDataset
from mmdet_points.errors import UserError

IMAGE_MIB = 240 * 320 * 3 / 2**20


@pytest.fixture
def data(shapes, tmp_path):
    """A copy, whose images a test may delete: what can then be read has been kept."""
    return shutil.copytree(shapes, tmp_path / "data")


def opened(data, cache_mib, **options):
    return PointCocoDataset(
        data_root=str(data),
        ann_file="annotations/instances_train.json",
        data_prefix=dict(img="images"),
        pipeline=[dict(type="LoadImageFromFile")],
        cache_mib=cache_mib,
        **options,
    )


def pixels_of(dataset):
    return [cv2.imread(dataset.get_data_info(i)["img_path"]) for i in range(len(dataset))]


def count_kept(dataset, expected):
    kept = 0
    for index, pixels in enumerate(expected):
        try:
            assert np.array_equal(dataset[index]["img"], pixels)
        except UserError:
            continue
        kept += 1
    return kept


@pytest.mark.parametrize(("room", "kept"), [(100, 16), (10.5, 10), (4.5, 4), (3.5, 0), (0, 0)])
def test_what_fits_is_kept_unless_that_is_little(data, room, kept):
    dataset = opened(data, room * IMAGE_MIB)
    expected = pixels_of(dataset)
    assert count_kept(dataset, expected) == 16
    shutil.rmtree(data / "images")
    assert count_kept(dataset, expected) == kept


def test_a_subset_of_a_large_set_is_kept(data):
    dataset = opened(data, 2.5 * IMAGE_MIB, indices=[15, 9, 15], lazy_init=True)
    expected = pixels_of(dataset)
    count_kept(dataset, expected)
    shutil.rmtree(data / "images")
    dataset.full_init()  # as the Runner does once more
    assert count_kept(dataset, expected) == 3


def test_changing_an_image_in_place_spares_the_kept_one(data):
    dataset = opened(data, 100)
    for _ in range(3):
        image = dataset[0]["img"]
        assert np.array_equal(image, pixels_of(dataset)[0])
        image[:] = 0


@pytest.mark.parametrize(
    "start", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_fill_one_memory_between_them(data, start):
    dataset = opened(data, 100)
    expected = pixels_of(dataset)
    options = dict(num_workers=2, multiprocessing_context=start, collate_fn=itemgetter("img"))
    assert all(map(np.array_equal, DataLoader(dataset, None, **options), expected))
    shutil.rmtree(data / "images")
    assert count_kept(dataset, expected) == 16


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_is_not_in_dev_shm_and_goes_with_the_data_set(data):
    def mapped():
        return Path("/proc/self/maps").read_text().count("/memfd:decoded images")

    dataset = opened(data, 100)
    with_it = mapped()
    del dataset
    assert mapped() < with_it


def test_a_copy_shares_the_memory_and_a_pickle_does_without(data):
    dataset = opened(data, 100)
    expected = pixels_of(dataset)
    copied, unpickled = copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))
    assert count_kept(dataset, expected) == count_kept(unpickled, expected) == 16
    shutil.rmtree(data / "images")
    assert (count_kept(copied, expected), count_kept(unpickled, expected)) == (16, 0)
