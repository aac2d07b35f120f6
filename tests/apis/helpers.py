import torch

from mmdet_points.datasets.synthetic import draw_scene
from mmdet_points.engine.checkpoint_format import KEY, describe
from tests.helpers import build_model, load_config


def untrained(name, path):
    """Its BatchNorms have seen a picture, so that its scores are far enough apart to compare."""
    changes = {"model.bbox_head.num_classes": 2, "model.test_cfg.score_thr": 0.0}
    cfg = load_config(name, **changes)
    if "matching_threshold" in cfg.model.test_cfg:  # untrained corners match nothing
        cfg.model.test_cfg.update(matching_threshold=9, max_disagreement=9)
    model = build_model(cfg).train()
    for module in model.modules():
        module.momentum = 1.0
    picture = torch.from_numpy(draw_scene(9)).permute(2, 0, 1)
    with torch.no_grad():
        model(model.data_preprocessor(dict(inputs=[picture]))["inputs"], mode="tensor")
    described = describe(cfg.to_dict(), dict(classes=["猫", "b"], image_size=(320, 240)))
    torch.save({"state_dict": model.state_dict(), KEY: described}, path)
    return path


def with_config(checkpoint, path, changes, **entries):
    """A copy of a checkpoint, with dotted keys of its config and entries beside that replaced."""
    content = torch.load(checkpoint, weights_only=False)
    for key, value in changes.items():
        node = content[KEY]["config"]
        *parents, leaf = (int(part) if part.isdecimal() else part for part in key.split("."))
        for part in parents:
            node = node[part]
        node[leaf] = value
    content[KEY].pop("request", None)  # The first release wrote none.
    content[KEY].update(entries)
    torch.save(content, path)
    return path
