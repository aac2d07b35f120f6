"""Remakes the archives in this folder, with the code of commit cdebe81:

    git worktree add ../released cdebe81
    PYTHONPATH=../released python tests/released/remake.py

Each holds the work directory of an interrupted run, an image, and `expected.json`: the options of
the run, its scores and its detections. A checkpoint of that commit names its data by an absolute
path, so the script works in /data, where it must be allowed to write.
"""

import contextlib
import json
import pickle
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import cv2
from mmengine.runner import EpochBasedTrainLoop

from mmdet_points import Inferencer
from mmdet_points.cli import main

PLACE = Path("/data")
EPOCHS = 13  # the last of which is interrupted
COMMON = [
    "randomness.seed=0",
    "train_cfg.val_interval=6",
    "optim_wrapper.optimizer.weight_decay=0.02",
    "model.backbone.base_channels=2",
    # oneDNN corrupts memory in the gradient of a strided 1x1 convolution on so few channels.
    "model.backbone.avg_down=True",
    "model.bbox_head.feat_channels=8",
]
ANY_SCORE = "model.test_cfg.score_thr=0"
PYRAMID = [
    "model.neck.in_channels=[2,4,8,16]",
    "model.neck.out_channels=8",
    "model.neck.norm_cfg.num_groups=2",
    "model.bbox_head.in_channels=8",
    "model.bbox_head.norm_cfg.num_groups=2",
    ANY_SCORE,
]
ONE_MAP = [
    "model.neck.in_channels=[2,4,8,16]",
    "model.bbox_head.in_channels=2",
]
RUNS = dict(
    reppoints_tiny=[*PYRAMID, "model.bbox_head.point_feat_channels=8"],
    lsnet_multi_tiny=PYRAMID,
    centernet_pose_tiny=ONE_MAP,
    centernet_3d_tiny=[*ONE_MAP, ANY_SCORE],
    triplets_tiny=[*ONE_MAP, "model.bbox_head.pooled_channels=4"],
    matrixnet_corners_tiny=[
        "model.neck.in_channels=[4,8,16]",
        "model.neck.out_channels=8",
        "model.bbox_head.in_channels=8",
    ],
)


def command(*words):
    main([str(word) for word in words])


def train_until_interrupted(*words):
    run_epoch = EpochBasedTrainLoop.run_epoch

    def interrupt_the_last(loop):
        if loop.epoch == EPOCHS - 1:
            raise KeyboardInterrupt
        run_epoch(loop)

    with (
        mock.patch.object(EpochBasedTrainLoop, "run_epoch", interrupt_the_last),
        contextlib.suppress(SystemExit),
    ):
        command("train", *words, "--epochs", EPOCHS, "--batch-size", 8, "--precision", "fp32")


def without_owner(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def remake(name, options):
    is_3d, run = "_3d" in name, PLACE / "runs" / name
    data, given = PLACE / ("scenes" if is_3d else "shapes"), ("--cfg-options", *options)
    train_until_interrupted(name, "--data", data, "--work-dir", run, *given)
    outputs = "--work-dir", run / "test", "--out", run / "results.pkl"
    command("test", name, run / "best.pth", "--data", data, *outputs, *given)
    results = pickle.loads((run / "results.pkl").read_bytes())

    # Cropped, so that every model has to resize or pad it.
    pixels = cv2.imread(str(max(data.rglob("*.png" if is_3d else "*.jpg"))))
    cv2.imwrite(str(run / "image.jpg"), pixels[:-27, :-43])
    calib = shutil.copy(max(data.glob("*/calib/*")), run / "calib.txt") if is_3d else None
    (prediction,) = Inferencer(run / "best.pth", "cpu", min_score=0)(run / "image.jpg", calib)
    expected = dict(
        options=options,
        metrics=json.loads((run / "test/metrics.json").read_text()),
        test_scores=[image["pred_instances"]["scores"][:5].tolist() for image in results],
        detections=prediction.records()[:20],
    )
    (run / "expected.json").write_text(json.dumps(expected))

    kept = ["best.pth", f"epoch_{EPOCHS - 1}.pth", "last_checkpoint", f"{name}_as_run.py"]
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz") as archive:
        for file in (*kept, "expected.json", "image.jpg", *["calib.txt"] * is_3d):
            archive.add(run / file, file, filter=without_owner)


if __name__ == "__main__":
    command("make_data", PLACE / "shapes", "--train", 16, "--val", 5)
    command("make_data", PLACE / "scenes", "--train", 16, "--val", 5, "--3d")
    for name, options in RUNS.items():
        remake(name, [*COMMON, *options])
