"""Real ground truth through resizing, flipping, encoding and decoding, and back to the scorer."""

import pytest
import torch
from mmdet.registry import DATASETS
from mmengine.structures import InstanceData

from mmdet_points.datasets import find_split, read_annotations
from mmdet_points.evaluation import PointCocoMetric
from mmdet_points.evaluation.bounds import contour_bound
from mmdet_points.geometry.landmarks import LANDMARKS
from mmdet_points.models.grid import Grid
from mmdet_points.models.ground_truth import GroundTruth
from tests.helpers import build_model, in_order, load_config, real_data


def round_trip(root, tasks, flip):
    split = find_split(root, "val")
    files = dict(
        ann_file=str(split.annotations), keypoint_file=split.keypoints and str(split.keypoints)
    )
    cfg = load_config("lsnet_multi_r50_fpn.py").train_dataloader.dataset
    cfg.update(files, tasks=tasks, data_root=None, data_prefix=dict(img=str(split.images)))
    cfg.pipeline[2].scale, cfg.pipeline[3].prob = (333, 200), float(flip)
    dataset = DATASETS.build(cfg)
    skeleton = dataset.metainfo.get("skeleton")
    changes = {"model.bbox_head.tasks": tasks, "model.bbox_head.skeleton": skeleton}
    model = build_model(load_config("lsnet_multi_tiny.py", **changes))
    head = model.bbox_head
    metric = PointCocoMetric(predicted=tasks, **files)
    sigmas = skeleton and dict(skeleton, sigmas=[0.025] * len(skeleton["joints"]))
    metric.dataset_meta = dict(dataset.metainfo, skeleton=sigmas)

    for index in range(len(dataset)):
        sample = dataset[index]["data_samples"]
        sample.set_metainfo(dict(pad_shape=(352, 352)))
        truth = head.as_assigned(GroundTruth.of([sample], torch.device("cpu")))
        grid = Grid.of(
            [torch.empty(1, 1, 352 // s, 352 // s) for s in (8, 16, 32)], (8, 16, 32), 0.0
        )
        # Any cell must be able to describe any object, so each object takes a random one.
        count = len(sample.gt_instances)
        rows = torch.randperm(len(grid.cells))[:count]
        matches = torch.full((1, len(grid.cells)), -1).index_put(
            (rows * 0, rows), torch.arange(count)
        )
        found = InstanceData(scores=torch.ones(count), labels=truth.labels[0, :count])
        for task, coder in head.coders.items():
            vectors = head.targets(task, grid, rows, truth, matches)[0]
            found[LANDMARKS[task]] = grid.in_pixels(coder.decode(vectors[:, :-1]), rows)
            if task == "bbox":
                found.bboxes = grid.boxes_in_pixels(coder.boxes(vectors), rows)
        if "keypoints" in tasks:  # a model would not rank people without joints first
            found.scores += (truth.landmarks["keypoints"][0, :count, :, 2] > 0).any(1)
        placed = in_order(head.place({n: v[None] for n, v in found.items()}, sample.metainfo, True))
        metric.process(None, [dict(sample.metainfo, pred_instances=placed.to_dict())])
    return metric.evaluate(len(dataset))


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("name", ["coco-mini", "nuclei"])
def test_ground_truth_comes_back(name, flip):
    root = real_data(name)
    tasks = ["bbox", "segm", "keypoints"][: 3 if name == "coco-mini" else 2]
    scores = round_trip(root, tasks, flip)
    annotations = read_annotations(find_split(root, "val").annotations, ["segm"])
    sizes = {image.id: image.size[::-1] for image in annotations.images}
    bound = contour_bound(annotations, sizes, 36).summary["mAP"]
    assert scores["coco/bbox_mAP"] >= 0.99
    assert scores["coco/segm_mAP"] == pytest.approx(bound, abs=1e-3)
    if "keypoints" in tasks:
        assert scores["coco/keypoints_mAP"] == pytest.approx(1)
