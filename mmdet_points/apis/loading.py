"""From a checkpoint to a model, with no download and no code run from the file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from torch import nn

from ..engine.checkpoint_format import KEY, read_checkpoint, weights_of
from ..errors import UserError
from .trusted import trusted


def load_detector(checkpoint: str | Path, device: str | torch.device = "cpu") -> Any:
    """The model that `train` saved, in evaluation mode, ready for mmdet's `inference_detector`."""
    content = read_checkpoint(checkpoint)
    if KEY not in content:
        raise UserError(f"{checkpoint} holds no config: it was not written by mmdet_points.")
    cfg = Config(content[KEY]["config"], format_python_code=False)
    cfg.model = trusted(cfg.model, checkpoint)
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(cfg.model)
    load_weights(model, content, checkpoint)
    model.cfg, model.dataset_meta = cfg, {key: content[KEY][key] for key in ("classes", "skeleton")}
    model.image_size = content[KEY].get("image_size")
    return model.to(device).eval()


def pipeline_of(cfg: Config, source: str | Path) -> Compose:
    """The steps that the config takes from a decoded test image to the model's input."""
    dataset = (cfg.get("test_dataloader") or cfg.val_dataloader).dataset
    while "pipeline" not in dataset:
        dataset = dataset.dataset
    steps = [step for step in dataset.pipeline if not step.type.startswith("Load")]
    with DefaultScope.overwrite_default_scope("mmdet"):
        return Compose(trusted(steps, source))


def load_weights(model: nn.Module, content: Mapping[str, Any], source: str | Path) -> None:
    """Loads all weights or none. mmengine would warn, and go on with random ones."""
    given, needed = weights_of(content), model.state_dict()
    # Some of mmdet's published files still hold their preprocessor's constants.
    spare = [n for n in given if n not in needed and not n.startswith("data_preprocessor.")]
    problems = [f"{name} is not in the model" for name in spare]
    for name, value in needed.items():
        if name not in given:
            if not name.endswith("num_batches_tracked"):
                problems.append(f"{name} is not in the checkpoint")
        elif given[name].shape != value.shape:
            shapes = tuple(given[name].shape), tuple(value.shape)
            problems.append("{} is {} in the checkpoint and {} in the model".format(name, *shapes))
    if problems:
        raise UserError(
            f"{source} does not fit the config, in {len(problems)} weights: "
            f"{'; '.join(problems[:3])}."
        )
    model.load_state_dict(given, strict=False)
