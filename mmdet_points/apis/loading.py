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

from ..datasets.sizing import at_size
from ..engine.checkpoint_format import KEY, read_checkpoint, weights_of
from ..errors import UserError
from .importing import Imports, import_modules
from .inputs import LoadInput
from .stored_pipelines import steps_after_loading, stored_steps
from .trusted import trusted

__all__ = ["import_modules", "load_detector", "load_weights", "pipeline_of", "require_resizable"]


def load_detector(
    checkpoint: str | Path,
    device: str | torch.device = "cpu",
    imports: Imports = None,
    size: int | None = None,
) -> Any:
    """The model that `train` saved, in evaluation mode, ready for mmdet's `inference_detector`.

    Its `cfg` holds the model and the test pipeline, and nothing else of the checkpoint's config.

    Args:
        imports: The modules or .py files that register the model's own types, if it has any.
        size: The long side at which the network sees an image. By default images are resized as
            they were for validation.
    """
    import_modules(imports)
    content = read_checkpoint(checkpoint)
    if KEY not in content:
        raise UserError(f"{checkpoint} holds no config: it was not written by mmdet_points.")
    described = content[KEY]
    cfg = _config_for_predicting(described, checkpoint, size)
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(cfg.model)
    require_resizable(model, size)
    load_weights(model, content, checkpoint)
    model.cfg, model.dataset_meta = cfg, {key: described[key] for key in ("classes", "skeleton")}
    model.image_size = described.get("image_size")
    model.precision = "auto"  # That of training was chosen for another device and purpose.
    return model.to(device).eval()


def require_resizable(model: Any, size: int | None) -> None:
    if size is not None and getattr(getattr(model, "bbox_head", None), "needs_camera", False):
        raise UserError(
            "A 3D model tells an object's distance from its size in pixels, so it is right only at "
            "the size of its training. Leave `size` out."
        )


def _config_for_predicting(
    described: Mapping[str, Any], source: str | Path, size: int | None
) -> Config:
    model, bit_depth = (trusted(described["config"].get(k), source) for k in ("model", "bit_depth"))
    steps = stored_steps(described, source)
    if size is not None:
        steps = at_size(steps, size, described.get("image_size"))
    # `inference_detector` builds these in its caller's default scope, which may be any or none.
    pipeline = [dict(s, type=f"mmdet.{s['type'].removeprefix('mmdet.')}") for s in steps]
    test_dataloader = dict(dataset=dict(pipeline=[LoadInput(bit_depth), *pipeline]))
    content = dict(model=model, test_dataloader=test_dataloader, bit_depth=bit_depth)
    return Config(content, format_python_code=False)


def pipeline_of(cfg: Config, source: str | Path) -> Compose:
    """The steps from a decoded image to the input of a model whose `cfg` this is."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        return Compose(trusted(steps_after_loading(cfg.test_dataloader), source))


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
