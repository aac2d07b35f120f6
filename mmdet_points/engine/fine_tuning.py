"""Starts a run from the weights of a model with other classes, joints or branches."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.runner import Runner
from torch import Tensor, nn

from ..errors import UserError
from ..models.detectors import PointDetector
from ..stack.distributed import unwrapped
from .checkpoint_format import classes_of, weights_of


def keep_what_fits(runner: Runner, checkpoint: dict[str, Any]) -> None:
    """Rewrites the checkpoint's weights to the model's shapes, and logs what starts afresh."""
    model = unwrapped(runner.model)
    given = weights_of(checkpoint)
    old, new = classes_of(checkpoint), list(runner.train_dataloader.dataset.metainfo["classes"])
    by_class = _class_weights(runner, model) if old and old != new else set()

    weights, reset = model.state_dict(), []
    for name, fresh in weights.items():
        if (
            name in by_class
            and name in given
            and given[name].shape == (len(old or ()), *fresh.shape[1:])
        ):
            weights[name] = _rows_by_name(given[name], old or (), fresh, new)
        elif name in given and given[name].shape == fresh.shape:
            weights[name] = given[name]
        elif not name.endswith("num_batches_tracked"):
            reset.append(name)
    trunk = [name for name in weights if name.startswith("backbone.")]
    if 2 * len(set(trunk) & set(reset)) > len(trunk):
        raise UserError(
            f"{runner.cfg.load_from} is not a checkpoint of this model: most of the backbone's "
            f"weights, such as {reset[0]}, are missing or have other shapes."
        )
    if by_class:
        added = [name for name in new if name not in (old or ())]
        runner.logger.info(
            f"The checkpoint has other classes. Those of the same name keep their weights, and "
            f"{added} start afresh, in {', '.join(sorted(by_class))}."
        )
    if reset:
        runner.logger.info(f"These weights do not fit, and start afresh: {', '.join(reset)}.")
    if unused := [name for name in given if name not in weights]:
        runner.logger.info(f"These weights of the checkpoint are not used: {', '.join(unused)}.")
    checkpoint["state_dict"] = weights


def _class_weights(runner: Runner, model: nn.Module) -> set[str]:
    """Those of our heads whose shapes follow the number of classes, found by changing it."""
    if not isinstance(model, PointDetector):
        return set()
    cfg = copy.deepcopy(runner.cfg.model)
    cfg.bbox_head.num_classes += 1
    with torch.random.fork_rng([]):  # whole, since the head may take its channels from the neck
        other = MODELS.build(cfg).bbox_head.state_dict()
    own = model.get_submodule("bbox_head").state_dict()
    return {
        f"bbox_head.{name}" for name, values in own.items() if values.shape != other[name].shape
    }


def _rows_by_name(given: Tensor, old: Sequence[str], fresh: Tensor, new: Sequence[str]) -> Tensor:
    rows = dict(zip(old, given.to(fresh), strict=True))
    return torch.stack([rows.get(name, row) for name, row in zip(new, fresh, strict=True)])
