"""Takes a training step and predicts with five stock configs, and prints the results as JSON.

With the argument "ours", each config first gains the `custom_imports` line. This script itself
never imports mmdet_points.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from mmengine.config import Config

CONFIGS = (
    "reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py",
    "centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py",
    "cornernet/cornernet_hourglass104_8xb6-210e-mstest_coco.py",
    "retinanet/retinanet_r50_fpn_1x_coco.py",
    "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
)


def load(name, folder):
    line = "custom_imports = dict(imports=['mmdet_points'])" if "ours" in sys.argv else ""
    path = Path(folder, Path(name).name)
    path.write_text(f"_base_ = 'mmdet::{name}'\n{line}\n")
    cfg = Config.fromfile(path)
    cfg.model.backbone.init_cfg = None
    test_cfg = cfg.model.test_cfg.get("rcnn", cfg.model.test_cfg)
    test_cfg.score_thr = 0.0  # so that random weights give something to suppress
    return cfg


def step_and_predict(cfg):
    from mmdet.registry import MODELS
    from mmdet.testing import demo_mm_inputs
    from mmengine.optim import OptimWrapper
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet")
    torch.manual_seed(0)
    model = MODELS.build(cfg.model)
    model.init_weights()
    batch = demo_mm_inputs(2, [[3, 128, 128]] * 2, num_items=[2, 3], with_mask=True)
    before = [parameter.clone() for parameter in model.parameters()]
    optimizer = OptimWrapper(
        torch.optim.SGD(model.parameters(), 1e-2), clip_grad=dict(type="value", clip_value=0.01)
    )
    losses = model.train_step(batch, optimizer)
    moved = sum(not a.equal(b) for a, b in zip(before, model.parameters(), strict=True))
    for sample in batch["data_samples"]:
        sample.set_metainfo(dict(border=[0, 128, 0, 128]))
    with torch.no_grad():
        found = model.eval().test_step(batch)[0].pred_instances
    return dict(loss=losses["loss"].item(), moved=moved, boxes=found.bboxes.tolist())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        results = {name: step_and_predict(load(name, folder)) for name in CONFIGS}
    assert ("mmdet_points" in sys.modules) == ("ours" in sys.argv)
    print(json.dumps(results))
