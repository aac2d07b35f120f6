import shutil

import pytest

from mmdet_points.datasets.synthetic import write_dataset
from tests.runs.small import train_briefly


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Default work directories are made in the current one."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def few(tmp_path_factory):
    """A generated data set of one batch."""
    root = tmp_path_factory.mktemp("few")
    write_dataset(root, train=4, val=2)
    return root


@pytest.fixture(scope="session")
def finished(few, tmp_path_factory):
    """A seeded run of two steps, which no test may change."""
    return train_briefly(few, tmp_path_factory.mktemp("finished"), epochs=2)


@pytest.fixture
def copied(finished, tmp_path):
    """The work directory of a copy of that run."""
    return shutil.copytree(finished.work_dir, tmp_path / "copied")
