import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported

from mmdet.registry import DATASETS
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope

from mmdet_points.datasets.synthetic import write_dataset
from mmdet_points.datasets.synthetic_3d import write_scenes
from mmdet_points.ops import verdict_cache
from mmdet_points.stack.memory import exempt_imports_from_collection, keep_freed_memory
from tests.helpers import load_config, real_data, run_command


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def mmdet_scope():
    init_default_scope("mmdet")
    exempt_imports_from_collection()
    keep_freed_memory()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ[verdict_cache.FOLDER_VARIABLE] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small generated data set."""
    root = tmp_path_factory.mktemp("shapes")
    write_dataset(root, train=16, val=5)
    return root


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small generated data set in KITTI's layout."""
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, train=16, val=5)
    return root


@pytest.fixture(scope="session")
def photos():
    """A batch of two small COCO images."""
    root = real_data("coco-mini")
    cfg = load_config("reppoints_r50_fpn.py").train_dataloader.dataset
    cfg.update(data_root=str(root), ann_file="annotations/instances_val.json", indices=[0, 3])
    cfg.data_prefix.img = "images"
    cfg.pipeline[2].scale, cfg.pipeline[3].prob = (301, 227), 0.0
    return pseudo_collate(list(map(DATASETS.build(cfg).__getitem__, range(2))))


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


@pytest.fixture(scope="session")
def small_checkpoint(shapes, tmp_path_factory):
    """Of a model that predicts in a few milliseconds, on thumbnails."""
    work_dir = tmp_path_factory.mktemp("small")
    run_command(
        *("train", "centernet_tiny", "--data", shapes, "--work-dir", work_dir, "--epochs", 1),
        *("--cfg-options", "test_dataloader.dataset.pipeline.1.long_side=(30,30)"),
        "randomness.seed=0",
    )
    content = torch.load(work_dir / "best.pth")
    content["state_dict"]["bbox_head.wh_head.2.bias"] += 4  # or its boxes may all be inside out
    torch.save(content, work_dir / "best.pth")
    return work_dir / "best.pth"
