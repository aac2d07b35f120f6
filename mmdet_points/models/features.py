"""The shapes of the feature maps that pass from a backbone, through a neck, to a head.

A backbone or a neck declares them with a method `output_shapes(inputs: Shapes) -> Shapes`. One
that has none is measured. A head declares its `input_strides`.
"""

import copy
import inspect
import random
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from torch import nn
from torch.nn.modules.utils import _pair

from ..errors import UserError

Stride = int | tuple[int, int]  # in pixels; a pair is across and down


class FeatureShape(NamedTuple):
    channels: int
    stride: Stride


Shapes = Sequence[FeatureShape]
IMAGE = (FeatureShape(3, 1),)


def stride_of(across: int, down: int) -> Stride:
    return across if across == down else (across, down)


def registered_type(cfg: Mapping[str, Any], registry: Any = MODELS) -> type:
    """The class that a config would build, or `object` if that is not known."""
    kind = cfg.get("type")
    kind = registry.get(kind) if isinstance(kind, str) else kind
    return kind if isinstance(kind, type) else object


def build_backbone(cfg: Any) -> tuple[nn.Module, Shapes | None]:
    """The module, and the shapes of its outputs, or None where they cannot be found out."""
    backbone = MODELS.build(cfg)
    if hasattr(backbone, "output_shapes"):
        return backbone, backbone.output_shapes(IMAGE)
    return backbone, measured_shapes(backbone, IMAGE)


def build_neck(cfg: Any, inputs: Shapes | None) -> tuple[nn.Module, Shapes | None]:
    """As `build_backbone`, for a neck that must fit those inputs."""
    if inputs is None:
        return MODELS.build(cfg), None
    cfg = _with_in_channels(cfg, inputs)
    neck = MODELS.build(cfg)
    declares = hasattr(neck, "output_shapes")
    measured = None if declares else measured_shapes(neck, inputs)
    if measured is None:  # one that has run fits, whatever it means by `in_channels`
        stated = cfg.get("in_channels") if isinstance(cfg, Mapping) else None
        _require_channels("neck", stated, inputs[-1:] if isinstance(stated, int) else inputs)
    return neck, neck.output_shapes(inputs) if declares else measured


def build_head(cfg: Any, inputs: Shapes | None) -> nn.Module:
    """A head that must fit those inputs."""
    if inputs is None:
        return MODELS.build(cfg)
    cfg = _with_in_channels(cfg, inputs)
    head = MODELS.build(cfg)
    expected, actual = getattr(head, "input_strides", None), [shape.stride for shape in inputs]
    if expected is None:
        return head
    if list(map(_pair, expected)) != list(map(_pair, actual)):
        raise UserError(
            f"{type(head).__name__} expects feature maps of strides {list(expected)}, but gets "
            f"{actual}. Change the backbone or the neck, or the head's {head.stride_options}."
        )
    _require_channels("bbox_head", cfg.get("in_channels"), inputs)
    return head


def require_pyramid(neck: nn.Module, inputs: Shapes) -> int:
    """The finest stride of a neck's inputs, whose strides must double from map to map."""
    strides: list[Any] = [shape.stride for shape in inputs]
    if not all(isinstance(fine, int) and coarse == 2 * fine for fine, coarse in pairwise(strides)):
        raise UserError(
            f"{type(neck).__name__} expects feature maps whose strides double, but gets {strides}. "
            "Choose other outputs of the backbone."
        )
    return strides[0]


def measured_shapes(part: nn.Module, inputs: Shapes) -> Shapes | None:
    """Those that a part gives on a small input. None if it does not run there, as one for a GPU
    or for a fixed size may not, or if its maps do not tile the input."""
    side = max(128, 8 * max(_pair(inputs[-1].stride)))
    for _ in range(3):
        maps = [
            torch.zeros(1, channels, *(side // step for step in reversed(_pair(stride))))
            for channels, stride in inputs
        ]
        try:
            outputs = dry_run(part, maps[0] if inputs is IMAGE else tuple(maps))
            found = [(c, h, w) for _, c, h, w in (values.shape for values in outputs)]
        except Exception:  # it is anyone's code, and may well work on real inputs
            return None
        if any(side % height or side % width for _, height, width in found):
            return None
        if all(min(cells) > 1 for _, *cells in found):  # one cell fits any larger stride too
            return [FeatureShape(c, stride_of(side // w, side // h)) for c, h, w in found]
        side *= 2
    return None


def dry_run(part: nn.Module, inputs: Any) -> Any:
    """A part's outputs in evaluation mode. Its statistics, its caches and the random number
    generators stay as they are, as a copy runs that shares only the weights."""
    shared = {id(p): p for p in part.parameters() if not nn.parameter.is_lazy(p)}
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            twin = copy.deepcopy(part, shared)
            twin.eval()
            return twin(inputs)
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _with_in_channels(cfg: Any, inputs: Shapes) -> Any:
    """Fills in `in_channels` where the config leaves it out: one number, or one for each map."""
    if not isinstance(cfg, Mapping) or cfg.get("in_channels") is not None:
        return cfg
    parameter = _parameter(registered_type(cfg), "in_channels")
    if parameter is None:
        return cfg
    channels = [shape.channels for shape in inputs]
    takes_one = parameter.annotation in (int, "int") or (
        parameter.annotation is parameter.empty and len(set(channels)) == 1
    )
    return ConfigDict(cfg, in_channels=channels[-1] if takes_one else channels)


def _parameter(kind: type, name: str) -> inspect.Parameter | None:
    """That of a constructor, or of the base's to which it hands its other keywords."""
    for base in kind.__mro__:
        if "__init__" in vars(base):
            parameters = inspect.signature(vars(base)["__init__"]).parameters
            if name in parameters or all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
                return parameters.get(name)
    return None


def _require_channels(key: str, stated: int | Sequence[int] | None, inputs: Shapes) -> None:
    actual = [shape.channels for shape in inputs]
    if stated and actual != ([stated] * len(actual) if isinstance(stated, int) else list(stated)):
        raise UserError(
            f"model.{key}.in_channels is {stated}, but its feature maps have {actual} channels. "
            "Leave it out, or set it to None, and it follows them."
        )
