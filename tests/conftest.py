import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported

from mmengine.registry import init_default_scope

from mmdet_points.datasets.synthetic import write_dataset
from tests.helpers import run_command


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def mmdet_scope():
    init_default_scope("mmdet")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small generated data set."""
    root = tmp_path_factory.mktemp("shapes")
    write_dataset(root, train=16, val=5)
    return root


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """The work directory of a short run, long enough for some detections to be right."""
    work_dir = tmp_path_factory.mktemp("trained")
    run_command(
        *("train", "reppoints_tiny.py", "--data", shapes, "--work-dir", work_dir),
        *("--epochs", 24, "--batch-size", 4, "--cfg-options", "randomness.seed=0"),
        "train_cfg.val_interval=12",
    )
    return work_dir
