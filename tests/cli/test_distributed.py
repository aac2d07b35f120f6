import json
import shutil

import pytest

from mmdet_points.engine.checkpoint_format import read_checkpoint
from tests.helpers import TINY_CONFIGS, copy_with_edits, run_command, run_python


@pytest.fixture
def on_two_processes(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc_per_node", 2)

    def run(*arguments, **options):
        run_python(*launcher, "-m", "mmdet_points", *arguments, "--launcher", "pytorch", **options)

    return run


@pytest.mark.parametrize("config", [name for name in TINY_CONFIGS if name.endswith("tiny.py")])
def test_a_rank_without_objects_does_not_stall_the_other(
    on_two_processes, config, shapes, scenes, tmp_path
):
    def keep_one_image_of_objects(content):
        chosen = next(a["image_id"] for a in content["annotations"] if "keypoints" in a)
        content["annotations"] = [a for a in content["annotations"] if a["image_id"] == chosen]

    if "_3d" in config:
        data = shutil.copytree(scenes, tmp_path / "data")
        for labels in sorted(data.glob("training/label_2/*"))[1:16]:
            labels.write_text("")
    else:
        data = copy_with_edits(shapes, tmp_path / "data", keep_one_image_of_objects, ["train"])
    on_two_processes(
        "train", config, "--data", data, "--epochs", 2, "--batch-size", 2, cwd=tmp_path
    )
    (run,) = (tmp_path / "work_dirs").glob("*/*")
    assert read_checkpoint(run / "epoch_2.pth")["meta"]["iter"] == 2 * 16 // (2 * 2)
    assert (run / "best.pth").exists()


def test_two_processes_score_as_one_does(on_two_processes, trained, shapes, tmp_path):
    command = ("test", "reppoints_tiny.py", trained / "best.pth", "--data", shapes)
    run_command(*command, "--precision", "fp32", "--work-dir", tmp_path / "one")
    on_two_processes(*command, "--work-dir", tmp_path / "two")  # five images: the shares differ
    one, two = (json.loads((tmp_path / n / "metrics.json").read_text()) for n in ("one", "two"))
    assert one["coco/bbox_mAP"] > 0
    assert two == pytest.approx(one, abs=1e-6)
