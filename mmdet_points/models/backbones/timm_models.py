"""What we ask of timm: a name's description, a trunk for any input size, and its weights."""

import difflib
import logging
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...errors import UserError
from ...stack.weights import load_from_huggingface, read_weights
from ..features import dry_run

# Transformers are built for one input size, unless they take one of these and are given it.
_FOR_ANY_SIZE: tuple[dict[str, Any], ...] = (
    dict(dynamic_img_size=True),
    dict(strict_img_size=False),
)
_TRIAL_CELLS = (3, 5)  # of the coarsest map: unequal, and no multiple of an attention window


class Trunk(NamedTuple):
    """A model without its classifier, which gives a list of feature maps."""

    module: nn.Module
    options: dict[str, Any]  # with which timm built it
    channels: list[int]
    strides: list[int]
    is_channels_last: bool  # whether its maps are (B, H, W, C)


def describe(name: str) -> Any:
    """timm's `PretrainedCfg`. Only names in timm's own registry pass: for others, such as those
    that start with "hf-hub:", it would fetch or read a config, and a checkpoint can hold any."""
    import timm  # importing it takes a second, and only these models need it

    if isinstance(name, str) and re.fullmatch(r"[\w.-]+", name):
        architecture, _, tag = name.partition(".")
        if timm.is_model(architecture):
            try:
                return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
            except RuntimeError as error:
                known = timm.list_pretrained(f"{architecture}.*")
                raise UserError(
                    f"timm has no weights {tag!r} for {architecture}. It has: "
                    f"{', '.join(known) or 'none'}."
                ) from error
    known = timm.list_pretrained() if "." in str(name) else timm.list_models()
    near = difflib.get_close_matches(re.split("[:/]", str(name))[-1].lower(), known)
    raise UserError(
        f"timm has no model named {name!r}. "
        + (f"Did you mean {' or '.join(near)}?" if near else "timm.list_models() gives the names.")
    )


def create_trunk(name: str, **options: Any) -> Trunk:
    """With random weights. It has been seen to give the maps that timm says it does."""
    problem = None
    for extra in (*(_FOR_ANY_SIZE if describe(name).fixed_input_size else ()), {}):
        try:
            return _tried(name, options | extra)
        except Exception as error:  # each of timm's families fails in its own way
            problem = error
    raise UserError(
        f"timm's {name} cannot be a backbone, which must give feature maps that tile an input of "
        f"any size ({type(problem).__name__}: {problem}). Choose another, such as a ResNet, "
        "ConvNeXt, MobileNet, Swin or ViT."
    ) from problem


def _tried(name: str, options: dict[str, Any]) -> Trunk:
    module = _create(name, **options)
    channels, strides = module.feature_info.channels(), module.feature_info.reduction()
    height, width = (cells * max(strides) for cells in _TRIAL_CELLS)
    maps = dry_run(module, torch.zeros(1, 3, height, width))
    actual = [tuple(values.shape[1:]) for values in maps]
    expected = [(c, height // s, width // s) for c, s in zip(channels, strides, strict=True)]
    if actual not in (expected, [(h, w, c) for c, h, w in expected]):
        raise ValueError(f"expected maps of {expected} for {width} x {height} pixels, got {actual}")
    return Trunk(module, options, channels, strides, actual != expected)


def _create(name: str, **options: Any) -> Any:
    import timm

    # It warns of the classifier's weights, which a trunk is meant to leave out.
    logger = logging.getLogger("timm.models._builder")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        return timm.create_model(name, features_only=True, **options)
    finally:
        logger.disabled = was_disabled


def pretrained_weights(
    name: str, options: Mapping[str, Any], file: str | None
) -> dict[str, Tensor]:
    """The state of a trunk that timm has loaded, since it renames and reshapes what it publishes.

    `file` holds the whole model's weights. Without one, they are downloaded.
    """
    if file is not None:
        return _from_file(name, options, str(file))
    remedy = "To use a local file, set `cfg_options` model.backbone.init_cfg.checkpoint=FILE."
    if not (described := describe(name)).has_weights:
        raise UserError(f"timm has no pretrained weights for {name}. {remedy}")
    try:
        return _create(name, pretrained=True, **options).state_dict()
    except Exception as error:  # the hub's client has many, with no common base
        source = f"huggingface.co/{described.hf_hub_id}" if described.hf_hub_id else described.url
        raise UserError(
            f"Could not download the weights of {name} from {source} ({type(error).__name__}). "
            f"{remedy}"
        ) from error


def _from_file(name: str, options: Mapping[str, Any], file: str) -> dict[str, Tensor]:
    remedy = "Set `cfg_options` model.backbone.init_cfg.checkpoint=None to download them."
    content = load_from_huggingface(file) if file.startswith("hf://") else read_weights(file)
    weights = content.get("state_dict") or content.get("model") or content
    wrong = f"{file} does not hold the weights of timm's {name}"
    # timm passes over missing weights. They are those that come out the same without the file.
    with torch.random.fork_rng(devices=[]):
        untrained = dict(_create(name, **options).named_parameters())
    try:
        overlay = dict(state_dict=weights, hf_hub_id=None, url=None)
        loaded = _create(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:
        raise UserError(f"{wrong}: {' '.join(str(error).split())[:300]} {remedy}") from error
    missing = [
        key
        for key, values in loaded.named_parameters()
        if torch.equal(values, untrained[key]) and values.min() < values.max()
    ]
    if missing:
        raise UserError(f"{wrong}: {len(missing)} are missing, such as {missing[0]}. {remedy}")
    return loaded.state_dict()
